from vllm_overlay_patches import Hook, PatchFolder, When

_MEDIA, _DECODERS = "vllm.multimodal.media", "vllm.multimodal.video_decoders"

PATCH = PatchFolder(__name__).declare(
    name="media-limits",
    summary="a request's images, audio and video have limits before they are fetched or decoded",
    since="0.19.0",
    fixed_in="0.33.0",
    when=When(models="multimodal"),
    prevents="crash",
    changes="Media past a size limit, and EPS images, get HTTP 400.",
    under_observe="counts",
    hooks=[
        Hook("vllm.entrypoints.serve", ".scopes:budget_each_request"),
        Hook(
            "vllm.entrypoints.chat_utils",
            ".scopes:budget_each_conversation",
            optional=True,
            found_in="0.19-0.31",
        ),
        Hook(f"{_MEDIA}.connector", ".scopes:follow_into_threads"),
        Hook(f"{_MEDIA}.connector", ".downloads:keep_the_reason", optional=True, found_in="0.25-0.32"),
        Hook("vllm.connections", ".downloads:count_downloads"),
        Hook(f"{_MEDIA}.image", ".images:check_images"),
        Hook(f"{_MEDIA}.audio", ".audio:check_audio", optional=True),
        Hook("vllm.multimodal.video", ".video:check_video", optional=True, found_in="0.19-0.28"),
        Hook(f"{_DECODERS}.opencv", ".video:check_video", optional=True, found_in="0.29-0.32"),
        Hook(f"{_DECODERS}.torchcodec", ".video:check_video", optional=True, found_in="0.29-0.32"),
    ],
    fixture="prepare_routes",
)
