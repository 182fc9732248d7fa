from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="nan-logits",
    summary="a token sampled from NaN logits is never sent: its request is recomputed, or ends in an error",
    issues=[42426, 55291],
    since="0.19.0",
    prevents="wrong answer",
    changes="A request whose logits are NaN twice ends in an error.",
    hooks=[
        Hook("vllm.v1.worker.gpu_model_runner", ".v1_runner:detect", optional=True, found_in="0.19-0.33"),
        Hook("vllm.v1.worker.gpu.model_runner", ".v2_runner:detect"),
        Hook("vllm.v1.core.sched.scheduler", ".scheduling:recompute_or_end"),
    ],
    fixture="prepare_fake_gpu",
)
