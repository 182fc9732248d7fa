"""Converts between vLLM's KV cache groups and the planner's `Plan`."""

import copy
import dataclasses
import importlib
import math
from collections import defaultdict
from typing import Any

from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.config import Config
from vllm_overlay_patches.kv_cache.description import resized
from vllm_overlay_patches.kv_cache.planning.geometry import Group, Plan


def read_plan(config: Config, groups: list[Any]) -> Plan:
    read = tuple(map(_read_group, groups))
    return Plan(read, _hash_block(config, groups, [group.block for group in read]))


def build_groups(entries: kv.Layers, plan: Plan) -> list[Any]:
    if not kv.describes_unlike_pages():  # a group has one spec, so the plan's must have one kind each
        specs = {
            layer: resized(entries[layer], each.block, page)
            for each in plan.groups
            for layer, page in each.pages.items()
        }
        return list(
            kv.planner().create_kv_cache_group_specs(specs, [list(each.pages) for each in plan.groups])
        )
    make = importlib.import_module("vllm.v1.kv_cache_interface").KVCacheGroup.from_layers
    return [
        make({layer: _placed(entries[layer], each, layer) for layer in each.pages}) for each in plan.groups
    ]


def _placed(entry: Any, group: Group, layer: str) -> Any:
    page = group.pages[layer]
    if not kv.is_recurrent(entry.spec):
        return resized(entry, group.block, page)
    # A group's states must have equal pages, but may lie further apart than a page.
    entry = resized(entry, group.block, min(group.pages.values()))
    if page == entry.spec.page_size_bytes:
        return entry
    return dataclasses.replace(entry, spec=dataclasses.replace(entry.spec, block_stride_alignment=page))


def _read_group(group: Any) -> Group:
    layers_with: dict[Any, list[str]] = defaultdict(list)  # vLLM lays equal specs side by side
    for layer, spec in kv.specs_in(group).items():
        layers_with[spec].append(layer)
    pages = {layer: _stride(spec) for spec, layers in layers_with.items() for layer in layers}
    return Group(next(iter(layers_with)).block_size, pages)


def _stride(spec: Any) -> int:
    alignment = spec.get_block_stride_alignment() if hasattr(spec, "get_block_stride_alignment") else 1
    return int(-(-spec.page_size_bytes // alignment) * alignment)


def _hash_block(config: Config, groups: list[Any], blocks: list[int]) -> int:
    """Some releases hash by a common multiple when the Mamba block is not the smallest."""
    resolve = kv.block_size_resolver()
    specs = (group.kv_cache_spec for group in groups if hasattr(group, "kv_cache_spec"))
    if resolve is None or not any(kv.is_recurrent(spec) and spec.block_size > min(blocks) for spec in specs):
        return math.gcd(*blocks)
    as_engine_will_have_it = copy.copy(config)
    as_engine_will_have_it.cache_config = copy.copy(config.cache_config)
    as_engine_will_have_it.cache_config.block_size = min(blocks)
    cache = importlib.import_module("vllm.v1.kv_cache_interface").KVCacheConfig(1, [], groups)
    return int(resolve(cache, as_engine_will_have_it)[1])
