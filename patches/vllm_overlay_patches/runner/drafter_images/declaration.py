from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="drafter-images",
    summary="an EAGLE drafter that reads ahead into an image that is not encoded yet does not crash",
    issues=[53451, 38551],
    fixed_in="0.28.0",
    symptoms=["Encoder cache miss for"],
    when=When(models="multimodal", flags="--speculative-config"),
    prevents="crash",
    hooks=[
        Hook("vllm.v1.worker.gpu_model_runner", ".fix:spare_the_v1_drafter", optional=True, found_in="-0.27"),
        Hook(
            "vllm.v1.worker.gpu.mm.encoder_runner",
            ".fix:spare_the_v2_drafter",
            optional=True,
            found_in="0.24-0.27",
        ),
    ],
)
