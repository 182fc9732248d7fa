from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="request-limits",
    summary="whatever multiplies a request's work has a limit, and a large batch lets other clients in",
    since="0.19.0",
    hooks=[
        Hook("vllm.entrypoints.serve", ".middleware:add_the_middleware"),
        Hook("vllm.v1.engine.async_llm", ".pacing:take_turns"),
    ],
    fixture="prepare_routes",
)
