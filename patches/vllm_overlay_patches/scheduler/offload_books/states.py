"""A hit leaves the prompt's last token to be computed, but a Mamba state cannot go back by one token."""

from typing import Any

from vllm_overlay import Target, attached
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.scheduler.offload_books.fix import CONNECTOR


class _StateBlocks(set[int]):
    """The block sizes in which a connector saves Mamba states."""


def end_hits_with_a_block(target: Target) -> None:
    probes.ends_offloaded_hits_inside_a_block.require(target)
    target.after(f"{CONNECTOR}.__init__", _note_the_sizes)
    target.after(f"{CONNECTOR}._lookup", _only_to_a_blocks_end)


def _note_the_sizes(_: None, connector: Any, spec: Any) -> None:
    groups = zip(spec.kv_cache_config.kv_cache_groups, connector.config.kv_group_configs, strict=True)
    sizes = (saved.offloaded_block_size for group, saved in groups if kv.is_recurrent(group.kv_cache_spec))
    attached(connector, _StateBlocks).update(sizes)


def _only_to_a_blocks_end(tokens: int | None, connector: Any, req_status: Any) -> int | None:
    end = req_status.num_locally_computed_tokens + (tokens or 0)
    return 0 if tokens and any(end % size for size in attached(connector, _StateBlocks)) else tokens
