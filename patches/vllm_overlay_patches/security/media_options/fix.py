"""vLLM passes these options on whole, to `from_pretrained` and to its video loaders."""

from collections.abc import Iterator
from typing import Any

from vllm_overlay_patches.common import limits
from vllm_overlay_patches.hook_points import bodies
from vllm_overlay_patches.security.media_options import sizes

_OF_THE_LOADER = {"revision", "code_revision", "trust_remote_code", "subfolder", "cache_dir", "auto_map"}
_OF_THE_LOADER |= {"token", "use_auth_token", "proxies", "force_download", "local_files_only", "repo_type"}
_OF_THE_LOADER |= {"processor_cls", "processor_class", "processor_name", "_commit_hash", "_from_auto"}
_OF_THE_DECODER = {"hw_decoders", "pool_size", "device"}
_ON_THE_GPU = ("pynvvideocodec", "deepstream")
_COUNTS = {"num_frames", "max_frames", "min_frames", "fps", "max_fps"}
_FOR_THE_OPERATOR = "is for the operator to set, and cannot come with a request; leave it out"


@bodies.check
def check_options(fields: dict[str, Any], state: Any) -> Iterator[tuple[str, str]]:
    flags = state.args
    own = flags.mm_processor_kwargs or {}
    for name, value in _entries(fields.get("mm_processor_kwargs")):
        if name in _OF_THE_LOADER and value != own.get(name):
            yield f"mm_processor_kwargs.{name}", _FOR_THE_OPERATOR
    if isinstance(options := fields.get("mm_processor_kwargs"), dict):
        for field, limit, amount in sizes.asked_for(options, own, _image_processor_config(state)):
            if not amount <= (most := limits.in_force()[limit]):
                yield field, limits.too_large(limit, amount, most)
    own, most = (flags.media_io_kwargs or {}).get("video", {}), limits.in_force()["frames"]
    for name, value in _entries(dict(_entries(fields.get("media_io_kwargs"))).get("video")):
        field = f"media_io_kwargs.video.{name}"
        if value == own.get(name):
            continue
        if name in _OF_THE_DECODER or (name in ("backend", "video_backend") and value in _ON_THE_GPU):
            yield field, _FOR_THE_OPERATOR
        elif name in _COUNTS and not sizes.amount_of(value) <= most:
            yield field, limits.too_large("frames", sizes.amount_of(value), most)


def _entries(options: object) -> list[tuple[str, Any]]:
    return list(options.items()) if isinstance(options, dict) else []


def _image_processor_config(state: Any) -> dict[str, Any]:
    config = getattr(getattr(state, "vllm_config", None), "model_config", None)
    return getattr(config, "hf_image_processor_config", None) or {}
