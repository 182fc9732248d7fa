"""The offloading connector loads whole blocks, and asserts if the local hit ends inside one."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import scheduler as probes


def load_after_whole_blocks_only(target: Target) -> None:
    probes.asks_the_connector_from_inside_a_block.require(target)
    target.after("OffloadingConnectorScheduler._lookup", _nothing_inside_a_block)


def _nothing_inside_a_block(tokens: int | None, connector: Any, req_status: Any) -> int | None:
    local, groups = req_status.num_locally_computed_tokens, connector.config.kv_group_configs
    return 0 if tokens and any(local % each.tokens_per_block for each in groups) else tokens
