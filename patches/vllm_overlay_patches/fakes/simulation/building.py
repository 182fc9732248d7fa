"""Starts vLLM's real engine core for a setup."""

import copy
import functools
import gc
import os
import re
from typing import Any
from unittest import mock

from vllm import config as configs
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager
from vllm.v1.engine.core import EngineCore

from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.compat.queues import hybrids_take_loads
from vllm_overlay_patches.fakes import engine, require
from vllm_overlay_patches.fakes.simulation import transfers
from vllm_overlay_patches.fakes.simulation.executor import Executor
from vllm_overlay_patches.fakes.simulation.history import (
    BLOCK,
    CHUNKED,
    CONTEXT,
    OFFLOADING,
    RECURRENT,
    SLIDING,
    Setup,
)

_PARTS = ("model", "cache", "scheduler", "parallel", "speculative")
_HOST_BYTES = 24 * 1024
_MOST_BLOCKS = 100
_last_found: dict[object, int] = {}


def require_loads_for_hybrids() -> None:
    require(hybrids_take_loads(), "loads for hybrids")


def require_a_known_scheduler() -> None:
    require(
        "scheduler_reserve_full_isl" in source_of("vllm.config.scheduler"),
        "scheduler that the simulation knows",
    )


def start(setup: Setup) -> Any:
    has_a_window = SLIDING in setup.layers or CHUNKED in setup.layers
    shape = (
        "layers",
        "caching",
        "async_scheduling",
        "stages",
        "drafts",
        "long_blocks",
        *["budget"] * has_a_window,
    )
    fewest = _fewest_blocks(Setup(**{name: getattr(setup, name) for name in shape}))
    core = _core(setup, fewest + setup.spare_blocks)
    scheduler = core.scheduler
    # The fake model has no encoder, no LoRA adapters and no runner from which vLLM could read these.
    scheduler.max_num_encoder_input_tokens = setup.encoder_room
    scheduler.encoder_cache_manager = EncoderCacheManager(setup.encoder_room)
    scheduler.lora_config = _adapters(setup.adapters) if setup.adapters else None
    if hasattr(scheduler, "prev_step_scheduled_req_ids"):
        scheduler.use_v2_model_runner = setup.v2_runner
    core.model_executor.transfers = (
        transfers.Offloader(setup) if setup.connector == OFFLOADING else scheduler.connector
    )
    core.model_executor.supported_tasks = ("embed",)
    return core


def _core(setup: Setup, blocks: int) -> Any:
    # vLLM's passes over the heap take seconds, and what it freezes is never freed.
    with mock.patch.multiple(gc, collect=lambda *_: 0, freeze=lambda: None):
        return EngineCore(_config(setup), lambda config: Executor(config, setup, blocks), False)


@functools.cache
def _fewest_blocks(setup: Setup) -> int:
    """A start takes milliseconds, so the search begins where that for a like setup ended."""
    kind = (
        setup.layers,
        setup.long_blocks,
        setup.caching,
        setup.drafts if RECURRENT in setup.layers else setup.budget,
    )
    blocks = _last_found.get(kind, CONTEXT // BLOCK)
    while _starts(setup, blocks - 1):
        blocks -= 1
    _last_found[kind] = blocks = next(each for each in range(blocks, _MOST_BLOCKS) if _starts(setup, each))
    return blocks


@functools.cache
def _starts(setup: Setup, blocks: int) -> bool:
    try:
        _core(setup, blocks)
    except ValueError as error:
        if not re.search("KV cache|cache blocks", str(error)):
            raise
        return False
    return True


@functools.cache
def _usual() -> Any:
    require_a_known_scheduler()
    config = engine.engine_config(drafts=1)
    # Left to choose, vLLM reads every package's metadata dozens of times. No runner is made either way.
    v2_takes_hybrids = "has not yet supported mamba" not in source_of("vllm.config.vllm")
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = str(int(v2_takes_hybrids))
    return config


@functools.cache
def _adapters(slots: int) -> Any:
    return configs.LoRAConfig(max_loras=slots)


@functools.cache
def _connector(kind: str, offloading: tuple[tuple[str, object], ...]) -> Any:
    if kind == OFFLOADING:
        extra = {"cpu_bytes_to_use": _HOST_BYTES, **dict(offloading)}
        options: dict[str, Any] = {"kv_connector": "OffloadingConnector", "kv_connector_extra_config": extra}
    else:
        options = {
            "kv_connector": transfers.RemoteCache.__name__,
            "kv_connector_module_path": transfers.__name__,
            "kv_load_failure_policy": kind,
        }
    return configs.KVTransferConfig(kv_role="kv_both", **options)


def _config(setup: Setup) -> Any:
    """The config is set by hand, since vLLM's checks ask for a device or for real weights."""
    config = copy.copy(_usual())
    model, cache, scheduling, parallel, drafting = parts = [
        copy.copy(getattr(config, f"{part}_config")) for part in _PARTS
    ]
    vars(config).update({f"{name}_config": part for name, part in zip(_PARTS, parts, strict=True)})
    model.max_model_len, model.skip_tokenizer_init = CONTEXT, True
    model.runner_type = "pooling" if setup.pooling else "generate"
    cache.enable_prefix_caching, parallel.pipeline_parallel_size = setup.caching, setup.stages
    if setup.fine_hits and hasattr(cache, "prefix_match_unit"):
        cache.prefix_match_unit = BLOCK
    if RECURRENT in setup.layers:
        cache.mamba_cache_mode = "align" if setup.caching else "none"
        cache.mamba_block_size = setup.state_block
    vars(scheduling).update(
        max_num_batched_tokens=max(BLOCK * (1 + bool(setup.long_blocks)), setup.budget),
        max_num_scheduled_tokens=setup.budget,
        long_prefill_token_threshold=setup.longest_chunk,
        max_num_seqs=setup.max_num_seqs,
        enable_chunked_prefill=setup.splits_prompts,
        async_scheduling=setup.async_scheduling,
        policy="priority" if setup.priorities else "fcfs",
        scheduler_reserve_full_isl=setup.reserves_prompts,
        disable_chunked_mm_input=setup.whole_images,
        disable_hybrid_kv_cache_manager=len(setup.layers) == 1,
    )
    drafting.num_speculative_tokens, drafting.draft_model_config = setup.drafts, model
    drafting.method = "eagle" if setup.reads_ahead else "ngram"
    config.speculative_config = drafting if setup.drafts else None
    config.kv_transfer_config = _connector(setup.connector, setup.offloading) if setup.connector else None
    return config
