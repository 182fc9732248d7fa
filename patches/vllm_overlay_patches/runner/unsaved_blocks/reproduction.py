"""Gives the V2 runner a step that frees a block which a KV connector has yet to save."""

import importlib
from typing import Any
from unittest import mock

import numpy as np
import torch
from vllm.v1.core.sched.output import SchedulerOutput

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.compat.runners import V2_MODULE
from vllm_overlay_patches.fakes import HOST_MEMORY, require
from vllm_overlay_patches.fakes.engine import call_with_known, engine_config
from vllm_overlay_patches.fakes.worker import Inert

_UNSAVED, _OTHER = 1, 2


def _step(cleared: int) -> None:
    require(locate(V2_MODULE) and "zero_block_ids" in source_of(V2_MODULE), "V2 runner that clears blocks")
    cache, saved, config = torch.ones(3), list[float](), engine_config()
    connector = mock.MagicMock(
        supports_transfer_polling=False, handle_preemptions=lambda _: saved.append(cache[_UNSAVED].item())
    )
    connector.get_finished.return_value = None, None
    steps, counts = importlib.import_module("vllm.v1.worker.gpu.kv_connector"), np.zeros(1, int)
    with mock.patch.object(steps, "get_kv_transfer_group", lambda: connector):
        active = call_with_known(
            steps.ActiveKVConnector,
            vllm_config=config,
            kv_caches_dict={},
            kv_cache_config=Inert(),
            output_copy_stream=None,
        )
    base: Any = importlib.import_module(V2_MODULE).GPUModelRunner
    runner = type("Runner", (base, Inert), {"__init__": Inert.__init__})(
        kv_connector=active,
        kv_block_zeroer=Inert(zero_block_ids=lambda blocks: cache.index_fill_(0, torch.tensor(blocks), 0)),
        req_states=Inert(
            num_computed_tokens_np=counts, prefill_len=Inert(np=counts), num_computed_prefill_tokens=counts
        ),
        pp_handler=None,
    )
    scheduler_output = SchedulerOutput.make_empty()
    scheduler_output.new_block_ids_to_zero, scheduler_output.kv_connector_metadata = [cleared], Inert()
    runner.execute_model(scheduler_output)
    if cache[cleared] or len(saved) != 1:
        raise Fault(f"the block is not cleared, or the connector is not told once: {cache}, {saved}")
    if saved != [1]:
        raise Fault("the connector saves zeros, which a later hit would load")


CASES = Cases(HOST_MEMORY, lambda: _step(_OTHER))
CASES.add("a preempted request's block goes to another", _step, _UNSAVED)
