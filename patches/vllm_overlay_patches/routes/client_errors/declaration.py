from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="client-errors",
    summary="a client's error is a 4xx in its route's format, and a stream that fails ends in an error event",
    since="0.19.0",
    prevents="error",
    changes="Some mistakes of a client get HTTP 400 in place of 500 or 501.",
    hooks=[
        Hook("vllm.entrypoints.serve", ".replies:answer_errors"),
        Hook("vllm.entrypoints.anthropic.serving", ".messages:return_client_errors"),
        Hook("vllm.v1.engine.input_processor", ".parameters:blame_the_client"),
    ],
    fixture="prepare_routes",
)
