"""vLLM shortens only the first full attention group to the common hit, so a second keeps shared blocks."""

import importlib
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.hook_points.prefix_cache import FIND_CACHE_HIT


def shorten_every_group(target: Target) -> None:
    probes.shortens_only_the_first_groups_hit.require(target)
    full_attention = importlib.import_module("vllm.v1.kv_cache_interface").FullAttentionSpec

    def shorten(hit: tuple[Any, ...], coordinator: Any) -> None:
        for manager, blocks in zip(coordinator.single_type_managers, hit[0], strict=True):
            if isinstance(manager.kv_cache_spec, full_attention):
                del blocks[-(-hit[1] // manager.block_size) :]

    FIND_CACHE_HIT.after(target, shorten)
