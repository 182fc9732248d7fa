"""A KV connector must be told before freed blocks are overwritten, but the V2 runner zeroes them first."""

from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.scheduler import SchedulerOutput
from vllm_overlay_patches.hook_points import kv_connector
from vllm_overlay_patches.hook_points.model_step import UPDATE_REQUESTS

_HANDLED = "_overlay_handled_metadata"


def save_before_clearing(target: Target) -> None:
    probes.zeroes_blocks_before_they_are_saved.require(target)
    UPDATE_REQUESTS.before(target, _tell_the_connector)
    kv_connector.HANDLE_PREEMPTIONS.around(target.at(kv_connector.MODULE), _once_a_step)


def _tell_the_connector(runner: Any, scheduler_output: SchedulerOutput) -> None:
    # vLLM disables the connector in dummy runs. Its placeholder for no connector has no such flag.
    if getattr(runner.kv_connector, "_disabled", True):
        return
    if scheduler_output.new_block_ids_to_zero or getattr(scheduler_output, "kv_cache_block_copies", None):
        connector, metadata = runner.kv_connector.kv_connector, scheduler_output.kv_connector_metadata
        kv_connector.HANDLE_PREEMPTIONS.attach(connector)
        connector.handle_preemptions(metadata)
        vars(connector)[_HANDLED] = metadata


def _once_a_step(proceed: Proceed[None], connector: object, kv_connector_metadata: object) -> None:
    if vars(connector).pop(_HANDLED, None) is not kv_connector_metadata:
        proceed()
