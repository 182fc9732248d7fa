from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="empty-chunks",
    summary="chunked prefill no longer stalls when `num_new_tokens` is rounded down to 0",
    issues=[45414, 40707, 55427],
    requires=("kv-prefix-state", "drafter-images"),
    since="0.19.0",
    fixed_in="0.33.0",
    prevents="hang",
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", ".fix:never_nothing"),
        Hook("vllm.v1.core.sched.scheduler", ".pooling:reach_the_last_token"),
        Hook("vllm.v1.core.sched.scheduler", ".padding:wait_at_the_models_length", found_in="0.25-0.28"),
    ],
)
