from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="kv-prefix-state",
    summary="a hybrid's prefix cache hit resumes from the Mamba state of exactly that prefix",
    issues=[54076],
    since="0.18.0",
    fixed_in="0.35.0",
    when=When(models="hybrid", flags="--enable-prefix-caching"),
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", ".fix:split_on_state_blocks"),
        Hook("vllm.v1.core.kv_cache_coordinator", ".hits:shorten_every_group"),
        Hook(
            "vllm.v1.worker.gpu.model_states.mamba_hybrid",
            ".fix:resume_from_state_block",
            optional=True,
            found_in="0.25-0.34",
        ),
    ],
    fixture="prepare_kv_planning",
)
