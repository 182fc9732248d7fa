"""Access to the API server's record of which multimodal items EngineCore has in its cache."""

import asyncio
from collections.abc import Iterator
from typing import Any

from vllm_overlay_patches.compat.front_end import AdmittedRequest

_MIRRORING_CACHES = ("MultiModalProcessorSenderCache", "LruKeyReplicatedSenderCache")


def in_request(request: AdmittedRequest) -> Iterator[str]:
    return (getattr(each, "mm_hash", None) or each.identifier for each in request.mm_features or ())


def in_prompt(prompt: object) -> Iterator[str]:
    if isinstance(prompt, dict):
        for hashes in (prompt.get("mm_hashes") or {}).values():
            yield from hashes
        for part in ("encoder_prompt", "decoder_prompt"):
            yield from in_prompt(prompt.get(part))


def mirror_in(renderer: object) -> Any:
    """Returns the LRU cache that mirrors the engine's, or None if every request is sent with its data."""
    cache: Any = getattr(renderer, "mm_processor_cache", None)
    return cache._cache if type(cache).__name__ in _MIRRORING_CACHES else None


def forget(processor: object, media: list[str]) -> None:
    renderer = getattr(processor, "renderer", processor)
    mirror = mirror_in(renderer)

    def drop() -> None:
        for each in media:
            mirror.pop(each, None)

    if hasattr(renderer, "queue_mm_cache_invalidations"):
        renderer.queue_mm_cache_invalidations(media)
    elif mirror is not None:
        # A server renders in a thread, which must not lose an item between looking it up and taking it.
        if asyncio._get_running_loop() and hasattr(renderer, "_mm_executor"):
            renderer._mm_executor.submit(drop)
        else:
            drop()
