"""Access to KV cache specs, KV cache groups and the code that makes the KV cache config."""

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
    """vLLM's `KVCacheConfig` for one worker."""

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
    """The result includes specs whose layers are on other pipeline stages, if the group lists them."""
    found: list[Spec] = []
    for group in groups:
        if hasattr(group, "distinct_specs"):
            found += group.distinct_specs
        else:
            found += specs_in(group).values() or filter(None, [getattr(group, "kv_cache_spec", None)])
    return found


def whole_groups(cache: Cache) -> list[Any]:
    """Returns one pipeline stage's groups, in a form that also has the other stages' specs."""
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
    """Returns vLLM's `resolve_kv_cache_block_sizes`, or None if vLLM just uses the smallest block size."""
    utilities = importlib.import_module("vllm.v1.core.kv_cache_utils")
    return getattr(utilities, "resolve_kv_cache_block_sizes", None)


def layout_of(cache: Any) -> object:
    """Returns the KV cache layout, or None on a release that has only one."""
    return cache.get_resolved_kv_cache_layout() if getattr(cache, "kv_cache_layout", None) else None


def limits_state_blocks_to_a_step(config: object) -> bool:
    """A scheduler that cannot fill a Mamba block over several steps refuses a block longer than a step."""
    return "max_num_batched_tokens" in names_used_by(getattr(type(config), "validate_block_size", None))


def needs_one_block_table(drafter: object) -> bool:
    """Some drafters replace one of these two methods, and then accept any number of KV cache groups."""
    check = "validate_same_kv_cache_group"
    is_called = check in names_used_by(getattr(drafter, "initialize_attn_backend", None))
    return is_called and bool(getattr(drafter, check).__qualname__.startswith("SpecDecodeBaseProposer."))


def states_of(layer: Any) -> list[Any]:
    """Returns a Mamba layer's state tensors, each of which is indexed by block."""
    caches = layer.kv_cache
    if isinstance(caches[0], list | tuple):  # older releases keep them for each virtual engine
        caches = caches[0]
    return list(caches[: len(layer.get_state_shape())])
