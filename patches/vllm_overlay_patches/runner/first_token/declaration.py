from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="mamba-first-token",
    summary="a request's first token never reads the Mamba state that another request left in its block",
    issues=[57720],
    upstream=["https://github.com/vllm-project/vllm/pull/56524"],
    when=When(models="one with Mamba layers"),
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.worker.gpu_model_runner", ".fix:clear_in_v1_runner", optional=True),
        Hook("vllm.v1.worker.gpu.model_runner", ".fix:clear_in_v2_runner", optional=True, found_in="0.21-"),
        Hook("vllm.v1.core.sched.scheduler", ".padding:do_not_pad_first_tokens", found_in="0.25-"),
    ],
    fixture="prepare_fake_gpu",
)
