from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="media-options",
    summary="a request's media options cannot choose code to load, a GPU decoder, or sizes without bound",
    since="0.19.0",
    fixed_in="0.31.0",
    when=When(models="multimodal"),
    prevents="breach",
    changes="Media options that choose code, a GPU decoder or a huge size get HTTP 400.",
    under_observe="counts",
    hooks=[
        Hook("vllm.entrypoints.serve", ".fix:check_options"),
        Hook(
            "vllm.model_executor.models.moss_audio",
            ".moss_audio:bound_the_cache",
            optional=True,
            found_in="0.24-0.30",
        ),
    ],
    fixture="prepare_routes",
)
