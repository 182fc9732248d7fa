"""A block's hash has the adapter's name and the `cache_salt` as plain strings, which can be equal."""

from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.seams import admission

_MARK = "cache_salt:"


def mark_salts(target: Target) -> None:
    if '("cache_salt", ' in source_of("vllm.v1.core.kv_cache_utils"):
        raise NotNeeded("this release tags each of a block's extra keys")
    admission.REQUEST.after(target, "note", _mark)


def _mark(request: Any, processor: Any) -> None:
    """Only where a collision is possible, since routers and remote caches may know the other hashes."""
    if request.cache_salt and request.lora_request is None and processor.vllm_config.lora_config:
        request.cache_salt = _MARK + request.cache_salt
