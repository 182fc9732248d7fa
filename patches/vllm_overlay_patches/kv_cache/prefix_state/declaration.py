from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="kv-prefix-state",
    family="kv-cache",
    summary="a prefix-cache hit on a hybrid model resumes from the recurrent state of exactly that prefix",
    upstream=("https://github.com/vllm-project/vllm/issues/54076",),
    since="0.18.0",
    fixed_in="0.35.0",
    when=When(models="hybrid", flags="--enable-prefix-caching"),
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", f"{__package__}.fix:split_on_state_blocks"),
        Hook("vllm.v1.core.kv_cache_coordinator", f"{__package__}.hits:shorten_every_group"),
        Hook(
            "vllm.v1.worker.gpu.model_states.mamba_hybrid",
            f"{__package__}.fix:resume_from_state_block",
            optional=True,
            found_in="0.25-0.34",
        ),
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_kv_planning",
)
