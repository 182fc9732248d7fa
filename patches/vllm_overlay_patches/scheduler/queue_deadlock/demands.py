"""Records how many blocks the scheduler wants for the last request that it tries in a step."""

from typing import Any, NamedTuple

from vllm_overlay import Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.scheduler import Scheduler
from vllm_overlay_patches.hook_points import InstanceHookPoint

_COUNT_BLOCKS = InstanceHookPoint("KVCacheCoordinator.get_num_blocks_to_allocate")


class Demand(NamedTuple):
    request_id: str
    tokens: int
    position: int
    blocks: int
    """This includes the blocks that the request already has."""
    is_admission: bool
    has_a_step_in_flight: bool


def allow_recording(target: Target) -> None:
    _COUNT_BLOCKS.after(target.at("vllm.v1.core.kv_cache_coordinator"), _record)


def _record(count: int, coordinator: Any, request_id: str) -> None:
    coordinator._overlay_recorder.record(count, request_id)


class Recorder:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._coordinator = scheduler, scheduler.kv_cache_manager.coordinator
        self._last: Demand | None = None
        self._coordinator._overlay_recorder = self
        _COUNT_BLOCKS.attach(self._coordinator)

    def stop(self) -> None:
        _COUNT_BLOCKS.detach(self._coordinator)

    def take(self) -> Demand | None:
        last, self._last = self._last, None
        return last

    def record(self, new_blocks: int, request_id: str) -> None:
        # To postpone a hit on a Mamba state that this step computes, vLLM asks for more blocks than exist.
        if any(
            getattr(each, "cached_blocks_this_step", None) for each in self._coordinator.single_type_managers
        ):
            self._last = None
        elif (request := self._scheduler.requests.get(request_id)) and len(self._scheduler.running) <= 1:
            groups = queues.blocks_of(self._scheduler, request)
            held = len({block.block_id for _, blocks in groups for block in blocks if not block.is_null})
            self._last = Demand(
                request_id=request_id,
                tokens=request.num_tokens,
                position=request.num_computed_tokens,
                blocks=held + new_blocks,
                is_admission=request.status.name != "RUNNING",
                has_a_step_in_flight=bool(getattr(request, "num_in_flight_tokens", 0)),
            )
