"""Asks the real V1 runner which blocks a draft model should write to."""

import importlib
from functools import partial
from typing import Any

import torch
from vllm.config import set_current_vllm_config

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.runners import V1_MODULE
from vllm_overlay_patches.fakes import HOST_MEMORY, device, require
from vllm_overlay_patches.fakes.engine import call_with_known
from vllm_overlay_patches.fakes.kv_engine import Engine, Extra, save_model
from vllm_overlay_patches.fakes.kv_models import llama, qwen

_TOKENS = 4


def _runner_with_a_draft_model(last_group: bool) -> Any:
    """The drafter's pages are half the hybrid's, which every release can plan."""
    drafts = {"method": "draft_model", "model": save_model(llama(1, 2, 128)), "num_speculative_tokens": 2}
    worker = Engine(
        qwen(4, 2, 32), [Extra(1, 2)], speculative_config=drafts, max_num_batched_tokens=8192
    ).workers[0]
    groups = worker.cache.kv_cache_groups
    with set_current_vllm_config(worker.vllm_config):
        runner = importlib.import_module(V1_MODULE).GPUModelRunner(worker.vllm_config, torch.device("cpu"))
        runner.kv_cache_config, runner.attn_groups = worker.cache, [[] for _ in groups]
        blocks = [group.kv_cache_spec.block_size for group in groups]
        call_with_known(
            runner.may_reinitialize_input_batch, kv_cache_config=worker.cache, kernel_block_sizes=blocks
        )
    runner.drafter.kv_cache_gid = len(groups) - 1 if last_group else 0  # as loading its layers would find
    return runner


def _drafts_beside_recurrent_layers(last_group: bool) -> None:
    require(
        locate(V1_MODULE) and locate("vllm.v1.spec_decode.draft_model"), "V1 runner that takes a draft model"
    )
    device.never_pin_memory()
    torch.accelerator.current_device_index = lambda: 0
    runner = _runner_with_a_draft_model(last_group)
    groups = range(len(runner.attn_groups))
    runner.input_batch.block_table.add_row(tuple([1 + group] for group in groups), 0)
    runner.input_batch.block_table.commit_block_table(1)
    _, for_drafter = runner._build_attention_metadata(
        num_tokens=_TOKENS,
        num_reqs=1,
        max_query_len=_TOKENS,
        slot_mappings={group: torch.full((_TOKENS,), 1 + group) for group in groups},
    )
    given = {int(for_drafter.block_table_tensor[0, 0]), int(for_drafter.slot_mapping[0])}
    if given != {own := 1 + runner.drafter.kv_cache_gid}:
        raise Fault(f"the drafter owns block {own}, and is given block {min(given)}, a Mamba state's")


CASES = Cases(HOST_MEMORY, partial(_drafts_beside_recurrent_layers, last_group=False))
CASES.add("a draft model beside Mamba layers", _drafts_beside_recurrent_layers, last_group=True)
