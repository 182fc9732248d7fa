"""A connector is promised a call before freed blocks are overwritten. The V2 runner clears them first."""

from typing import Any

from vllm_overlay import NotNeeded, Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.seams.model_step import UPDATE_REQUESTS


class _Notice:
    """In place of a connector's `handle_preemptions`, which is still called once a step."""

    def __init__(self, connector: Any) -> None:
        self._handle, self._given = connector.handle_preemptions, None
        connector.handle_preemptions = self

    def give_early(self, metadata: Any) -> None:
        self._handle(metadata)
        self._given = metadata

    def __call__(self, kv_connector_metadata: Any, *args: object, **kwargs: object) -> None:
        given, self._given = self._given, None
        if kv_connector_metadata is not given:
            self._handle(kv_connector_metadata, *args, **kwargs)


def save_before_clearing(target: Target) -> None:
    if "new_block_ids_to_zero" not in names_used_by(target.find(*UPDATE_REQUESTS.paths)):
        raise NotNeeded("the V2 runner clears no blocks as it takes a plan in")
    if "handle_preemptions" in names_used_by(target.get("GPUModelRunner.execute_model")):
        raise NotNeeded("the V2 runner tells the connector first")
    UPDATE_REQUESTS.before(target, "unsaved blocks", _tell_the_connector)


@only_if("not getattr(runner.kv_connector, '_disabled', True)")
def _tell_the_connector(runner: Any, scheduler_output: Any) -> None:
    plan, active = scheduler_output, runner.kv_connector
    overwrites = plan.new_block_ids_to_zero or getattr(plan, "kv_cache_block_copies", None)
    # vLLM disables it for dummy runs. Its stand-in for no connector has no such flag.
    if overwrites and not getattr(active, "_disabled", True):
        attached(active.kv_connector, _Notice, active.kv_connector).give_early(plan.kv_connector_metadata)
