"""A block's hash has the adapter's name and the `cache_salt` as plain strings, which can be equal."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import admission

_MARK = "cache_salt:"


def mark_salts(target: Target) -> None:
    probes.hashes_salt_and_lora_name_alike.require(target)
    admission.REQUEST.after(target, _mark)


def _mark(request: Any, processor: Any) -> None:
    """Salts are marked only where a collision is possible, since routers may compute the other hashes."""
    if request.cache_salt and request.lora_request is None and processor.vllm_config.lora_config:
        request.cache_salt = _MARK + request.cache_salt
