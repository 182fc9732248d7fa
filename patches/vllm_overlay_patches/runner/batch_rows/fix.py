"""The V1 runner leaves an earlier request's data in a row, and swaps `allowed_token_ids` masks wrongly."""

from typing import Any

from vllm_overlay import Proceed, Target


def clean_rows(target: Target) -> None:
    target.find("InputBatch")
    target.after("InputBatch.add_request", _clear_what_it_lacks, watch=False)
    target.before("InputBatch.remove_request", _drop_its_embeddings, watch=False)
    target.around("InputBatch.swap_states", _swap_the_masks, watch=False)


def _clear_what_it_lacks(_: object, batch: Any, request: Any) -> None:
    row, masks = batch.req_id_to_index[request.req_id], batch.allowed_token_ids_mask_cpu_tensor
    if masks is not None and request.req_id not in batch.has_allowed_token_ids:
        masks[row].fill_(False)
    if request.prompt_token_ids is None:
        batch.token_ids_cpu[row, : batch.num_prompt_tokens[row]] = 0  # as in a row that was never used


def _drop_its_embeddings(batch: Any, req_id: str) -> None:
    batch.req_prompt_embeds.pop(batch.req_id_to_index.get(req_id), None)


def _swap_the_masks(proceed: Proceed[None], batch: Any, i1: int, i2: int) -> None:
    if not batch.has_allowed_token_ids:
        return proceed()
    masks = batch.allowed_token_ids_mask_cpu_tensor
    swapped = masks[[i2, i1]]  # a copy
    proceed()
    masks[[i1, i2]] = swapped
