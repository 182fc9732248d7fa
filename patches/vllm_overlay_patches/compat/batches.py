"""Reads from a `scheduler_output` what kinds of request its batch has, for either model runner."""

from collections.abc import Iterator, Sequence

from vllm_overlay_patches.compat.scheduler import SchedulerOutput

BlockIds = Sequence[Sequence[int]]
"""A request's block ids, for each KV cache group."""


def first_chunks(batch: SchedulerOutput) -> Iterator[tuple[str, BlockIds]]:
    """Yields the requests that start at their first token, with the blocks that they get in this step."""
    for new in batch.scheduled_new_reqs:
        if not new.num_computed_tokens:
            yield new.req_id, new.block_ids
    cached = batch.scheduled_cached_reqs
    if 0 in cached.num_computed_tokens:
        for req_id, computed, block_ids in zip(
            cached.req_ids, cached.num_computed_tokens, cached.new_block_ids, strict=True
        ):
            if not computed:
                yield req_id, block_ids or ()


def prefills(batch: SchedulerOutput) -> set[str]:
    """Returns the requests that cannot run as a decode, which is one token and any drafts after it."""
    found = {req_id for req_id, _ in first_chunks(batch)}
    scheduled, drafts = batch.num_scheduled_tokens, batch.scheduled_spec_decode_tokens
    if batch.total_num_scheduled_tokens != len(scheduled) + sum(map(len, drafts.values())):
        found.update(req_id for req_id, count in scheduled.items() if count - len(drafts.get(req_id, ())) > 1)
    return found
