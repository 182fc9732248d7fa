"""Names an image that the engine's cache has never received, and then sends more than it holds."""

import contextlib
import importlib
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from vllm.config import MultiModalConfig
from vllm.multimodal import inputs

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import require
from vllm_overlay_patches.fakes.engine import call_with_known

_IMAGE_BYTES, _CAPACITY = 1024, 3


def _image(name: str, has_pixels: bool = True) -> Any:
    field, pixels = inputs.MultiModalSharedField(batch_size=1), torch.zeros(_IMAGE_BYTES, dtype=torch.uint8)
    element = call_with_known(
        inputs.MultiModalFieldElem, modality="image", key="pixels", data=pixels, field=field
    )
    data = inputs.MultiModalKwargsItem({"pixels": element}) if has_pixels else None
    place = inputs.PlaceholderRange(offset=0, length=1)
    return inputs.MultiModalFeatureSpec(data=data, modality="image", identifier=name, mm_position=place)


def _fill_the_cache(after_a_miss: bool) -> None:
    kind: Any = getattr(importlib.import_module("vllm.multimodal.cache"), "MultiModalReceiverCache", None)
    require(kind, "multimodal cache of the kind that had the fault")
    settings = MultiModalConfig(mm_processor_cache_gb=_CAPACITY * _IMAGE_BYTES / 2**30)
    receiver = kind(SimpleNamespace(get_multimodal_config=lambda: settings))
    if after_a_miss:
        with contextlib.suppress(Exception):  # the engine ends that one request in an error
            receiver.get_and_update_features([_image("unknown", has_pixels=False)])
    receiver._cache.popitem = partial(_evict_or_give_up, receiver._cache, receiver._cache.popitem)
    for number in range(2 * _CAPACITY):
        for has_pixels in (True, False):  # the second is a hit
            receiver.get_and_update_features([_image(f"image {number}", has_pixels)])


def _evict_or_give_up(cache: Any, evict: Any) -> object:
    """The cache evicts until it has room, so an eviction that removes nothing is repeated for ever."""
    before = list(cache.order)
    evicted = evict()
    if list(cache.order) == before:
        raise Fault("the engine's input thread evicts the absent image for ever")
    return evicted


CASES = Cases(control=partial(_fill_the_cache, after_a_miss=False))
CASES.add("an eviction after a miss", _fill_the_cache, after_a_miss=True)
