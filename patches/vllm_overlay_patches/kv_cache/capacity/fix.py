"""The same seams as `kv-page-size`, with a mark that asks for the roomiest plan."""

import importlib

from vllm_overlay import NotFound, Target
from vllm_overlay_patches.kv_cache import replanning, workers


def plan_for_capacity(target: Target) -> None:
    _require_mixed_pages()
    replanning.wrap_planner(target)
    target.add(replanning.FOR_CAPACITY, True)


def take_part(target: Target) -> None:
    _require_mixed_pages()
    workers.take_part(target)


def _require_mixed_pages() -> None:
    if not hasattr(importlib.import_module("vllm.v1.kv_cache_interface"), "KVCacheLayerConfig"):
        raise NotFound("this release's groups cannot express such plans")
