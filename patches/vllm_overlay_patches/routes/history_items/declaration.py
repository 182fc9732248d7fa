from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="history-items",
    summary="earlier output that an SDK sends back to `/v1/responses` is served whole, or refused by name",
    symptoms=["'ResponseOutputRefusal' object has no attribute 'text'"],
    since="0.19.0",
    prevents="wrong answer",
    hooks=[
        Hook("vllm.entrypoints.openai.responses.utils", ".fix:read_each_item"),
        Hook("vllm.entrypoints.openai.responses.protocol", ".streams:name_the_schema"),
    ],
    fixture="prepare_routes",
)
