from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="no-media-options",
    summary="a request with mm_processor_kwargs or media_io_kwargs is refused, as from vLLM 0.31",
    opt_in=True,
    since="0.19.0",
    fixed_in="0.31.0",
    when=When(models="multimodal"),
    prevents="breach",
    changes="mm_processor_kwargs and media_io_kwargs get HTTP 400.",
    under_observe="counts",
    hooks=[Hook("vllm.entrypoints.serve", ".fix:refuse_options")],
    fixture="prepare_routes",
)
