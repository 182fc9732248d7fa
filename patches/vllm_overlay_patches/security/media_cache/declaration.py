from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="media-cache",
    summary="the multimodal caches of the API server and EngineCore stay in step",
    symptoms=["Expected a cached item for mm_hash"],
    since="0.18.0",
    fixed_in="0.31.0",
    when=When(models="multimodal"),
    prevents="crash",
    hooks=[
        Hook("vllm.multimodal.cache", ".fix:keep_in_step"),
        Hook("vllm.v1.engine.input_processor", ".fix:note_what_is_sent"),
    ],
)
