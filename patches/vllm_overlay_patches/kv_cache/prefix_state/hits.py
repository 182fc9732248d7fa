"""A hit is as long as the shortest of its groups' hits, and every group's blocks must end there.

vLLM shortens only the first kind of full attention. A second kind, such as a drafter's, keeps shared blocks
past the hit, and the request then writes into blocks that others read.
"""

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
