"""Aborts a request whose cache is being loaded, under a connector that then also wants to save it."""

import inspect
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.outputs import KVConnectorOutput
from vllm.v1.request import RequestStatus

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import require
from vllm_overlay_patches.fakes.connector import SCRIPTED_CONNECTOR, IdleConnector, config_of
from vllm_overlay_patches.fakes.engine import ScriptedEngine

LOAD, SAVE = "finished_recving", "finished_sending"


class SlowConnector(IdleConnector):
    saves = True

    def get_num_new_matched_tokens(self, *_: Any) -> tuple[int, bool]:
        return 4, True

    def request_finished(self, *_: Any) -> tuple[bool, None]:
        return self.saves, None


def abort_then(*steps: tuple[str, ...]) -> None:
    """Each step reports the end of some transfers."""
    engine = ScriptedEngine(connector=config_of(SlowConnector))
    scheduler, pool = engine.scheduler, engine.scheduler.kv_cache_manager.block_pool
    waits = "delay_free_blocks" in inspect.signature(scheduler._free_request).parameters
    require(waits, "scheduler that waits for an aborted request's load")
    all_blocks, name = pool.get_num_free_blocks(), engine.add(SamplingParams(), []).request_id
    engine.step()
    scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)
    freed_early = False
    for ended in steps:
        freed_early |= pool.get_num_free_blocks() == all_blocks
        scheduler_output = scheduler.schedule()
        output = engine.sample(scheduler_output, None)
        output.kv_connector_output = KVConnectorOutput(**{kind: {name} for kind in ended})
        with Fault.on(AssertionError, saying="the engine dies when the second transfer ends"):
            scheduler.update_from_output(scheduler_output, output)
    if freed_early:
        raise Fault("the blocks are freed while a transfer still uses them")
    if pool.get_num_free_blocks() != all_blocks or name in scheduler.requests:
        raise Fault("the blocks are never freed")


def _a_load_alone() -> None:
    SlowConnector.saves = False
    abort_then((LOAD,))


CASES = Cases(SCRIPTED_CONNECTOR, _a_load_alone)
CASES.add("the load ends first", abort_then, (LOAD,), (SAVE,), fails_on="0.16-")
CASES.add("the save ends first", abort_then, (SAVE,), (LOAD,), fails_on="0.16-")
CASES.add("both end in one step", abort_then, (LOAD, SAVE), fails_on="0.16-")
