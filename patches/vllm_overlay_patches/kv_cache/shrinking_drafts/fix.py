"""Drafts can carry a request into a new Mamba block. If they are rejected, its next step may end before it.

In the "align" cache mode vLLM asserts that a request never has more blocks than it needs, and counts a
surplus as blocks that the other KV cache groups may take.
"""

from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.code import source_of


def keep_surplus_blocks(target: Target) -> None:
    if "assert num_required_blocks > len(req_blocks)" not in source_of(target.module.__name__):
        raise NotNeeded("the Mamba manager lets a request keep blocks that it does not need yet")
    for method in ("get_num_blocks_to_allocate", "allocate_new_blocks"):
        target.around(f"MambaManager.{method}", _for_no_fewer_tokens_than_before)


@only_if(
    "num_tokens_main_model <= manager.block_size"
    " * (len(manager.req_to_blocks.get(request_id, ())) - manager.num_speculative_blocks - 1)"
)
def _for_no_fewer_tokens_than_before(
    proceed: Proceed[object], manager: Any, request_id: str, num_tokens_main_model: int
) -> object:
    state_blocks = len(manager.req_to_blocks.get(request_id, ())) - manager.num_speculative_blocks
    has_a_surplus = num_tokens_main_model <= (state_blocks - 1) * manager.block_size
    if has_a_surplus and manager.mamba_cache_mode == "align":
        return proceed(num_tokens_main_model=state_blocks * manager.block_size)
    return proceed()
