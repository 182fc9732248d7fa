"""With EAGLE each KV cache group looks one block further and drops its last, but Mamba drops none."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.probes import kv_cache as probes

_COORDINATOR = "HybridKVCacheCoordinator"


def lend_mamba_groups_no_block(target: Target) -> None:
    probes.lets_mamba_hit_a_block_further.require(target)
    target.after(f"{_COORDINATOR}.verify_and_split_kv_cache_groups", _unmark_mamba_groups)


def _unmark_mamba_groups(_: None, coordinator: Any) -> None:
    for index, group in enumerate(coordinator.attention_groups):
        if not kv.is_recurrent(group[0]):
            continue
        if hasattr(group, "use_eagle"):
            coordinator.attention_groups[index] = group._replace(use_eagle=False)
        else:
            coordinator.eagle_attn_group_indices.discard(index)
