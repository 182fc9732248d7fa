"""The offloading connector loads whole blocks, and asserts if the local hit ends inside one."""

from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat.code import source_of


def load_after_whole_blocks_only(target: Target) -> None:
    has_partial_hits = "enable_partial_hash_hits" in source_of("vllm.v1.core.kv_cache_coordinator")
    if not has_partial_hits or "block_aligned_local" in source_of("vllm.v1.core.sched.scheduler"):
        raise NotNeeded("a connector is asked only from a block's end")
    target.after("OffloadingConnectorScheduler._lookup", _nothing_inside_a_block)


def _nothing_inside_a_block(tokens: int | None, connector: Any, req_status: Any) -> int | None:
    local, groups = req_status.num_locally_computed_tokens, connector.config.kv_group_configs
    return 0 if tokens and any(local % each.tokens_per_block for each in groups) else tokens
