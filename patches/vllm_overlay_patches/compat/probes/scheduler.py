"""Probes of the scheduler and of the offloading connector's scheduler side."""

import inspect

from vllm_overlay import Target
from vllm_overlay_patches.compat.code import names_used_by, source_matches, source_of
from vllm_overlay_patches.compat.probes import Finding, finding, probe

SCHEDULER = "vllm.v1.core.sched.scheduler"
_OFFLOADING = "OffloadingConnectorScheduler"
_PADS_WITH_DRAFTS = r"\[\s*-1\s*\] \* self\.num_spec_tokens"


@probe()
def is_a_tested_scheduler(_: Target) -> Finding:
    """The scheduler patches have been tried from 0.19, which introduced this option."""
    return finding(faulty="scheduler_reserve_full_isl" in source_of(SCHEDULER))


@probe("the scheduler counts the LoRA adapter of every running request")
def counts_only_scheduled_loras(_: Target) -> Finding:
    return finding(fixed=source_matches(SCHEDULER, r"lora_int_id\s+for \w+ in self\.running\b"))


@probe()
def keeps_preempted_encoder_inputs(target: Target) -> Finding:
    return finding(fixed="try_rollback_allocations" in names_used_by(target.get("Scheduler.schedule")))


@probe("the scheduler ignores a KV connector's hit for a request that skips the prefix cache")
def takes_external_hits_for_prompt_logprobs(_: Target) -> Finding:
    return finding(fixed=".skip_reading_" in source_of(SCHEDULER))


@probe("the scheduler can run part of a Mamba block, and right up to an encoder input")
def waits_for_ever_on_an_empty_chunk(_: Target) -> Finding:
    return finding(
        faulty=source_matches(SCHEDULER, r"num_computed_tokens \+ shift_computed_tokens < \w+"),
        fixed=source_matches(SCHEDULER, r"min\(\s*num_new_tokens, \w+ - num_computed_tokens\s*\)"),
    )


@probe()
def pads_new_requests_with_drafts(_: Target) -> Finding:
    return finding(faulty=source_matches(SCHEDULER, _PADS_WITH_DRAFTS))


@probe("the scheduler does not pad a request with draft tokens up to max_model_len")
def pads_up_to_max_model_len(target: Target) -> Finding:
    fixed = source_matches(SCHEDULER, r"\+ self\.num_sampled_tokens_per_step\s+<= self\.max_model_len")
    return finding(faulty=pads_new_requests_with_drafts.is_faulty(target), fixed=fixed)


@probe("the scheduler drops the padding of a request whose chunk it shortens")
def clips_a_padded_request(target: Target) -> Finding:
    fixed = source_matches(SCHEDULER, r"!= 1 \+ self\.num_spec_tokens")
    return finding(faulty=pads_new_requests_with_drafts.is_faulty(target), fixed=fixed)


@probe("the scheduler knows that a pooling model samples no token")
def reserves_a_token_when_pooling(target: Target) -> Finding:
    return finding(fixed="runner_type" in names_used_by(target.get("Scheduler.__init__")))


@probe("the scheduler checks the size of a cached encoder output")
def trusts_an_encoder_inputs_identifier(_: Target) -> Finding:
    return finding(fixed="encoder_cache_mismatch" in source_of(SCHEDULER))


@probe("the scheduler knows which output dates from before a preemption")
def reads_output_from_before_a_preemption(target: Target) -> Finding:
    preempt = target.find("Scheduler._preempt_request")
    return finding(fixed="num_stale_output_tokens" in names_used_by(preempt))


@probe()
def takes_the_longest_groups_hit(target: Target) -> Finding:
    used = names_used_by(target.get("Scheduler.schedule"))
    return finding(faulty="find_longest_cache_hit_per_group" in used)


@probe()
def evens_out_hits_only_without_a_load(target: Target) -> Finding:
    used = names_used_by(target.get("Scheduler.schedule"))
    return finding(faulty="get_computed_blocks_for_connector" in used)


@probe("this release never waits for an aborted request's KV load, so it cannot free its blocks twice")
def frees_after_either_transfer(target: Target) -> Finding:
    parameters = inspect.signature(target.get("Scheduler._free_request")).parameters
    return finding(fixed=list(parameters) == ["self", "request"])


def _used_by_the_connector(target: Target, method: str) -> tuple[str, ...]:
    return names_used_by(getattr(target.get(_OFFLOADING), method, None))


@probe("the connector derives a request's keys, and keeps no list of them")
def lists_offloaded_blocks_twice(target: Target) -> Finding:
    return finding(fixed="class _ChunkKeys" in source_of(target.find("RequestGroupState").__module__))


@probe()
def offloads_uncomputed_tokens(target: Target) -> Finding:
    return finding(faulty="finished_req_ids" in _used_by_the_connector(target, "_build_store_jobs"))


@probe("a load waits for the request's other transfers")
def loads_while_storing(target: Target) -> Finding:
    return finding(
        faulty="transfer_jobs" in _used_by_the_connector(target, "update_state_after_alloc"),
        fixed="transfer_jobs" in _used_by_the_connector(target, "get_num_new_matched_tokens"),
    )


@probe()
def asserts_on_a_second_reset(target: Target) -> Finding:
    return finding(faulty="assert not self._current_batch_jobs_to_flush" in source_of(target.module.__name__))


@probe()
def keeps_transfer_jobs_after_a_reset(target: Target) -> Finding:
    return finding(fixed="transfer_jobs" in _used_by_the_connector(target, "reset_cache"))


@probe("the connector ends a Mamba hit on a block boundary")
def ends_offloaded_hits_inside_a_block(target: Target) -> Finding:
    module = target.module.__name__
    faulty = source_matches(module, r"if self\._sliding_window_groups:(\s*#.*)*\s+\w+ -= 1")
    return finding(faulty=faulty, fixed="_mamba_align" in source_of(module))


@probe("the connector is asked only from a block boundary")
def asks_the_connector_from_inside_a_block(_: Target) -> Finding:
    faulty = "enable_partial_hash_hits" in source_of("vllm.v1.core.kv_cache_coordinator")
    return finding(faulty=faulty, fixed="block_aligned_local" in source_of(SCHEDULER))
