from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="score-keys",
    summary="two late-interaction score requests with the same X-Request-Id each keep their own query",
    since="0.18.0",
    fixed_in="0.30.0",
    when=When(models="a pooling model"),
    prevents="wrong answer",
    hooks=[
        Hook(
            "vllm.entrypoints.pooling.score.serving",
            ".fix:rename_the_call",
            optional=True,
            found_in="0.18-0.19",
        ),
        Hook(
            "vllm.entrypoints.pooling.scoring.serving",
            ".fix:rename_each_half",
            optional=True,
            found_in="0.20-0.29",
        ),
    ],
    fixture="prepare_routes",
)
