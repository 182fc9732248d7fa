from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="media-cache",
    summary="the engine gets an image whose first request was refused, and never keeps a stale one",
    symptoms=["Expected a cached item for mm_hash"],
    since="0.18.0",
    fixed_in="0.31.0",
    hooks=[
        Hook("vllm.multimodal.cache", ".fix:keep_in_step"),
        Hook("vllm.v1.engine.input_processor", ".fix:note_what_is_sent"),
    ],
)
