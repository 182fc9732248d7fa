"""Reports what EngineCore's busy loop is doing, from another thread. It costs nothing until it is asked."""

import os
import sys
import threading
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

from vllm_overlay_patches.health import history, stacks
from vllm_overlay_patches.health.stuck.standstill import CALL, OTHER, REST, STEP, Pulse

QUESTION, EVIDENCE = "overlay_pulse", "overlay_evidence"
_PLACES = {"_process_engine_step": STEP, "_process_input_queue": REST}


class Taker:
    def __init__(self, engine: Any) -> None:
        self._engine, self._loop_thread = engine, threading.get_ident()
        self._frame: FrameType | None = None
        """The frame is kept alive, so that a later call cannot be mistaken for it."""
        self._turn = 0

    def take(self) -> list[object]:
        place, frame = self._place()
        if frame is None or frame is not self._frame:
            self._frame, self._turn = frame, self._turn + 1
        engine, past = self._engine, history.of(self._engine)
        scheduler = engine.scheduler
        # Containers are only measured, since the loop may be changing them.
        has_work = getattr(scheduler, "requests", True) or engine.batch_queue or engine.input_queue.qsize()
        is_excused = (
            getattr(getattr(scheduler, "pause_state", None), "name", "UNPAUSED") != "UNPAUSED"
            or getattr(engine, "_scheduler_paused", False)
            or getattr(engine.model_executor, "is_sleeping", False)
            or getattr(scheduler, "num_waiting_for_streaming_input", 0)
        )
        pulse = Pulse(
            place=place,
            turn=self._turn,
            steps=past.steps if past and past.calls else None,
            tokens=past.tokens_in_flight() if past else 0,
            has_work=bool(has_work),
            is_excused=bool(is_excused),
            waits_for_others=_waits_for_others(engine),
            machine=machine(),
            pid=os.getpid(),
        )
        return list(pulse)

    def _place(self) -> tuple[str, FrameType | None]:
        innermost = sys._current_frames().get(self._loop_thread)
        frames = [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
        names = [frame.f_code.co_name for frame in frames]
        if "run_busy_loop" not in names[1:]:
            return REST, None  # it is starting or ending
        called = names[: names.index("run_busy_loop", 1)]
        place = next((_PLACES[name] for name in reversed(called) if name in _PLACES), OTHER)
        if place == REST and "_handle_client_request" in called:
            return CALL, frames[called.index("_handle_client_request")]
        return place, None if place == REST else frames[len(called) - 1]


def machine() -> str:
    """Returns a name that is the same for two processes in the same pid namespace of the same machine."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return f"unknown to {os.getpid()}"


def evidence(pid: int) -> tuple[dict[str, str], bytes]:
    return stacks.of_tree(pid), history.of_process(pid)


def own_evidence() -> tuple[dict[str, str], bytes]:
    return evidence(os.getpid())


def _waits_for_others(engine: Any) -> bool:
    """Tells whether the engine's steps depend on processes that are not its descendants."""
    parallel = engine.vllm_config.parallel_config
    return bool(
        parallel.data_parallel_size > 1  # vLLM sets 1 in an engine that need not step with the others
        or getattr(parallel, "nnodes", 1) > 1
        or getattr(engine.model_executor, "uses_ray", False)
    )
