from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="error-replies",
    summary="a request that the engine ends in an error gets an error on every route, not an empty success",
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.engine.output_processor", ".fix:raise_errors"),
        Hook(
            "vllm.entrypoints.openai.responses.serving",
            ".responses:end_with_an_error_event",
            optional=True,
            found_in="0.18-",
        ),
        Hook(
            "vllm.entrypoints.anthropic.serving",
            ".messages:keep_the_message",
            optional=True,
            found_in="0.19-0.26",
        ),
    ],
)
