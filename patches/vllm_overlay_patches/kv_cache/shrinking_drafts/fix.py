"""Drafts can carry a request into a new Mamba block. If they are rejected, its next step may end before it.

In the "align" cache mode vLLM asserts that a request never has more blocks than it needs, and counts a
surplus as blocks that the other KV cache groups may take.
"""

from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import kv_cache as probes


def keep_surplus_blocks(target: Target) -> None:
    probes.asserts_on_surplus_mamba_blocks.require(target)
    for method in ("get_num_blocks_to_allocate", "allocate_new_blocks"):
        target.around(f"MambaManager.{method}", _keep_the_surplus, when=_has_a_surplus)


def _state_blocks(manager: Any, request_id: str) -> int:
    return int(len(manager.req_to_blocks.get(request_id, ())) - manager.num_speculative_blocks)


def _has_a_surplus(manager: Any, request_id: str, num_tokens_main_model: int) -> bool:
    return bool(num_tokens_main_model <= (_state_blocks(manager, request_id) - 1) * manager.block_size)


def _keep_the_surplus(
    proceed: Proceed[object], manager: Any, request_id: str, num_tokens_main_model: int
) -> object:
    if _has_a_surplus(manager, request_id, num_tokens_main_model) and manager.mamba_cache_mode == "align":
        return proceed(num_tokens_main_model=_state_blocks(manager, request_id) * manager.block_size)
    return proceed()
