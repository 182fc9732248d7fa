from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="history-items",
    summary="what an SDK sends back to /v1/responses as history is served whole, or refused by name",
    symptoms=["'ResponseOutputRefusal' object has no attribute 'text'"],
    since="0.19.0",
    hooks=[
        Hook("vllm.entrypoints.openai.responses.utils", ".fix:read_each_item"),
        Hook("vllm.entrypoints.openai.responses.protocol", ".streams:name_the_schema"),
    ],
    fixture="prepare_routes",
)
