"""Probes of the KV cache managers, their coordinator, and the code that makes the KV cache config."""

import importlib

from vllm_overlay import Target
from vllm_overlay_patches.compat import kv, queues
from vllm_overlay_patches.compat.code import names_used_by, source_matches, source_of, takes
from vllm_overlay_patches.compat.probes import Finding, finding, probe

_MANAGERS, _COORDINATOR = "vllm.v1.core.single_type_kv_cache_manager", "vllm.v1.core.kv_cache_coordinator"
_FIND_HIT = "HybridKVCacheCoordinator.find_longest_cache_hit"


def _looks_a_block_further_for_eagle() -> bool:
    return source_matches(_COORDINATOR, r"\.eagle_attn_group_indices|use_eagle: bool\n")


@probe("a Mamba group looks no further than the attention groups' hit")
def lets_mamba_hit_a_block_further(target: Target) -> Finding:
    fixed = "MambaSpec" in names_used_by(target.find(_FIND_HIT))
    return finding(faulty=_looks_a_block_further_for_eagle(), fixed=fixed)


@probe("a sliding window's hit is shortened to a boundary that all KV cache groups share")
def drops_a_windows_block_for_eagle(target: Target) -> Finding:
    faulty = takes(target.find("SlidingWindowManager.find_longest_cache_hit"), "use_eagle")
    return finding(faulty=faulty, fixed=_looks_a_block_further_for_eagle())


@probe("a hit gives up one block for EAGLE, however many KV cache groups there are")
def drops_a_block_for_each_group(target: Target) -> Finding:
    faulty = {"use_eagle", "attention_groups", "lcm_block_size"} <= {*names_used_by(target.find(_FIND_HIT))}
    return finding(faulty=faulty, fixed=_looks_a_block_further_for_eagle())


@probe("this release shortens the hit of every KV cache group")
def shortens_only_the_first_groups_hit(_: Target) -> Finding:
    manager = importlib.import_module(_MANAGERS).FullAttentionManager
    return finding(fixed=hasattr(manager, "retains_longer_hit"))


@probe()
def reports_hits_by_one_ranks_block(target: Target) -> Finding:
    report, coordinator = "emit_cached_block_events", target.at(_COORDINATOR).get("KVCacheCoordinator")
    reporter = getattr(coordinator, report, None) or target.get("KVCacheManager.get_computed_blocks")
    return finding(faulty={report, "kv_cache_spec"} <= {*names_used_by(reporter)})


@probe("every KV cache group claims its hit before any of them allocates a block")
def allocates_before_all_hits_are_claimed(target: Target) -> Finding:
    claim = target.find("KVCacheCoordinator.allocate_new_computed_blocks")
    return finding(fixed="allocate_external_computed_blocks" in names_used_by(claim))


@probe("the KV cache manager counts the block of a loaded Mamba state")
def forgets_a_loaded_states_block(_: Target) -> Finding:
    fixed = "num_external_blocks + num_evictable" in source_of(_MANAGERS)
    return finding(faulty=queues.hybrids_take_loads(), fixed=fixed)


@probe("the Mamba state that is cached lies before the end of the prompt")
def caches_the_prompts_last_state_twice(target: Target) -> Finding:
    cache_tail = target.find("MambaManager._cache_partial_tail_block")
    faulty = source_matches(_MANAGERS, r"\.num_prompt_tokens // \w+")
    has_checkpoints = "get_mamba_prefill_checkpoint_position" in names_used_by(cache_tail)
    return finding(faulty=faulty, fixed=has_checkpoints and not faulty)


@probe("the admission cap is applied only at admission")
def caps_a_windows_blocks_in_every_step(_: Target) -> Finding:
    faulty = "_max_admission_blocks_per_request" in source_of(_MANAGERS)
    return finding(faulty=faulty, fixed="apply_admission_cap" in source_of(_MANAGERS))


@probe("a sliding window does not move on by tokens that are still in flight")
def moves_a_window_by_unverified_drafts(_: Target) -> Finding:
    return finding(fixed="num_in_flight_tokens" in source_of("vllm.v1.core.kv_cache_manager"))


@probe("the Mamba manager lets a request keep blocks that it does not need yet")
def asserts_on_surplus_mamba_blocks(_: Target) -> Finding:
    faulty = source_matches(_MANAGERS, r"assert \w+ > len\(\w+\)")
    return finding(faulty=faulty, fixed=not faulty and source_matches(_MANAGERS, r"if \w+ <= len\(\w+\)"))


@probe("vLLM knows which Mamba states were saved before the end of their block")
def caches_states_from_inside_a_block(target: Target) -> Finding:
    target.find("Scheduler._mamba_block_aligned_split")
    manager = importlib.import_module(_MANAGERS).MambaManager
    return finding(fixed="_mid_block_states" in names_used_by(manager.__init__))


@probe("vLLM finds a Mamba state by the Mamba block size")
def finds_a_state_by_the_smallest_block(target: Target) -> Finding:
    used = names_used_by(target.find("MambaHybridModelState.add_request"))
    is_faulty = {"_align_mode", "_mamba_state_idx_gpu", "block_size"} <= {*used}
    return finding(faulty=is_faulty, fixed="mamba_block_size" in used and "block_size" not in used)


@probe()
def stores_mamba2_states_by_chunk_count(_: Target) -> Finding:
    return finding(faulty=".mamba_block_size" in source_of("vllm.model_executor.layers.mamba.mamba_mixer2"))


@probe()
def makes_the_groups_here(target: Target) -> Finding:
    return finding(faulty=target.find("get_kv_cache_groups").__module__ == target.module.__name__)


@probe()
def pads_pages_that_could_differ(_: Target) -> Finding:
    return finding(faulty=kv.describes_unlike_pages())
