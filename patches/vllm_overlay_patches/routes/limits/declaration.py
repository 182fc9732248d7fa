from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="request-limits",
    summary="whatever multiplies a request's work has a limit, and a large batch blocks no other client",
    since="0.19.0",
    prevents="hang",
    changes="A request past a size limit gets HTTP 400, or 413 for a body over 256 MiB.",
    under_observe="counts",
    hooks=[
        Hook("vllm.entrypoints.serve", ".middleware:add_the_middleware"),
        Hook("vllm.v1.engine.async_llm", ".pacing:take_turns"),
    ],
    fixture="prepare_routes",
)
