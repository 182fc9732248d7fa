"""Layer specs, their groups and the planner."""

import importlib
from types import ModuleType
from typing import Any, Protocol

from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.compat.config import Configured


class Spec(Protocol):
    block_size: int
    page_size_bytes: int


class Cache(Protocol):
    """vLLM's KVCacheConfig: the plan for one worker."""

    kv_cache_groups: list[Any]


class Worker(Configured, Protocol):
    global_rank: int


Layers = dict[str, Any]
"""Later releases describe a layer by a spec and a manager's settings; earlier ones by a spec alone."""


def spec_of(entry: object) -> Any:
    return getattr(entry, "spec", entry)


def specs_in(group: Any) -> dict[str, Spec]:
    holder = getattr(group, "kv_cache_spec", group)
    if hasattr(holder, "kv_cache_specs"):
        return dict(holder.kv_cache_specs)
    return dict.fromkeys(group.layer_names, holder)


def all_specs_in(*groups: Any) -> list[Spec]:
    """Including those whose layers are all on other pipeline stages, if a group tells of them."""
    found: list[Spec] = []
    for group in groups:
        if hasattr(group, "distinct_specs"):
            found += group.distinct_specs
        else:
            found += specs_in(group).values() or filter(None, [getattr(group, "kv_cache_spec", None)])
    return found


def whole_groups(cache: Cache) -> list[Any]:
    """The groups of one stage's cache, in a form that has the other stages' specs too."""
    return list(getattr(cache, "global_kv_cache_groups", None) or cache.kv_cache_groups)


def is_recurrent(spec: Spec) -> bool:
    return hasattr(spec, "shapes")


def planner() -> ModuleType:
    later = "vllm.v1.core.kv_cache_planning"
    return importlib.import_module(later if locate(later) else "vllm.v1.core.kv_cache_utils")


def describes_unlike_pages() -> bool:
    return hasattr(importlib.import_module("vllm.v1.kv_cache_interface"), "KVCacheLayerConfig")


def overlays_unlike_pages() -> bool:
    return hasattr(planner(), "_overlaid_layers_match")


def block_size_resolver() -> Any:
    """vLLM's function for the scheduler's and the prefix hash's block. None where both are the smallest."""
    utilities = importlib.import_module("vllm.v1.core.kv_cache_utils")
    return getattr(utilities, "resolve_kv_cache_block_sizes", None)


def layout_of(cache: Any) -> object:
    """None on releases with one layout."""
    return cache.get_resolved_kv_cache_layout() if getattr(cache, "kv_cache_layout", None) else None


def tracks_states_within_blocks() -> bool:
    """Whether vLLM knows which recurrent states were saved short of their block's end."""
    managers = importlib.import_module("vllm.v1.core.single_type_kv_cache_manager")
    return "_mid_block_states" in names_used_by(managers.MambaManager.__init__)


def states_of(layer: Any) -> list[Any]:
    """A recurrent layer's state tensors, each indexed by block."""
    caches = layer.kv_cache
    if isinstance(caches[0], list | tuple):  # older releases keep them for each virtual engine
        caches = caches[0]
    return list(caches[: len(layer.get_state_shape())])
