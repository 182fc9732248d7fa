"""A hit is as long as the shortest of its groups' hits, and every group's blocks must end there.

vLLM shortens only the first kind of full attention. A second kind, such as a drafter's, keeps shared blocks
past the hit, and the request then writes into blocks that others read.
"""

import importlib
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.seams.prefix_cache import LOOKUP


def shorten_every_group(target: Target) -> None:
    managers = importlib.import_module("vllm.v1.core.single_type_kv_cache_manager")
    if hasattr(managers.FullAttentionManager, "retains_longer_hit"):
        raise NotNeeded("this release shortens the hit of every group")
    full_attention = importlib.import_module("vllm.v1.kv_cache_interface").FullAttentionSpec

    def shorten(hit: tuple[Any, ...], coordinator: Any) -> None:
        for manager, blocks in zip(coordinator.single_type_managers, hit[0], strict=True):
            if isinstance(manager.kv_cache_spec, full_attention):
                del blocks[-(-hit[1] // manager.block_size) :]

    LOOKUP.after(target, "shorten", shorten)
