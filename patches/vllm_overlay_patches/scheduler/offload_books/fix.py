"""The connector's `req_status` lists a request's blocks and keys, and falls out of step with the request."""

import copy
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import SchedulerOutput
from vllm_overlay_patches.hook_points import InstanceHookPoint

CONNECTOR = "OffloadingConnectorScheduler"
_OFFLOADABLE_TOKENS = InstanceHookPoint(f"{CONNECTOR}._calc_num_offloadable_tokens")


def track_offloaded_blocks(target: Target) -> None:
    probes.lists_offloaded_blocks_twice.require(target)
    target.around(f"{CONNECTOR}.build_connector_meta", _build_metadata)
    if probes.offloads_uncomputed_tokens.is_faulty(target):
        _OFFLOADABLE_TOKENS.after(target, _only_computed_tokens)
        target.before(f"{CONNECTOR}.build_connector_meta", _check_finished_requests)


def _build_metadata(proceed: Proceed[object], connector: Any, scheduler_output: SchedulerOutput) -> object:
    for new in scheduler_output.scheduled_new_reqs:
        if (req_status := connector._req_status.get(new.req_id)) and req_status.req.resumable:
            # With a new chunk of streaming input, all the blocks are listed again and the keys have changed.
            for group in req_status.group_states:
                group.block_ids.clear()
                group.offload_keys.clear()
    if not (scheduler_output.preempted_req_ids and getattr(connector, "_current_batch_load_jobs", None)):
        return proceed()
    # After a cache reset, a request can start a load in the very step that reports its preemption.
    changed = copy.copy(scheduler_output)
    loading = {each.req_id for each in connector._current_batch_load_jobs.values()}
    changed.preempted_req_ids = scheduler_output.preempted_req_ids - loading
    return proceed(scheduler_output=changed)


def _check_finished_requests(connector: object, scheduler_output: SchedulerOutput) -> None:
    (_OFFLOADABLE_TOKENS.attach if scheduler_output.finished_req_ids else _OFFLOADABLE_TOKENS.detach)(
        connector
    )


def _only_computed_tokens(tokens: int, connector: Any, req_status: Any) -> int:
    """vLLM assumes that all the tokens of a finished request are in the KV cache, even if it never ran."""
    if not req_status.req.is_finished():
        return tokens
    groups = zip(connector.config.kv_group_configs, req_status.group_states, strict=True)
    in_blocks = (len(state.block_ids) * group.tokens_per_block for group, state in groups)
    return int(min(tokens, req_status.req.num_computed_tokens, *in_blocks))
