from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="accepted-counts",
    summary="under async scheduling, each request of a hybrid keeps its own `num_accepted_tokens`",
    issues=[51571],
    since="0.19.0",
    fixed_in="0.34.0",
    when=When(models="hybrid", flags="--speculative-config"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.worker.gpu_model_runner", ".fix:keep_counts_in_place", optional=True)],
    fixture="prepare_fake_gpu",
)
