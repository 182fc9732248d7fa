"""Notices requests that wait while nothing runs and nothing is pending."""

import time
from typing import Any

from vllm_overlay_patches.compat.engine import Engine, steps_in_flight
from vllm_overlay_patches.engine.recovery import grammars

IDLE_STEPS = 100
"""With nothing pending, all steps are alike. Pipeline parallelism idles for a few steps between tokens."""


class Stalled(RuntimeError):
    def __init__(self) -> None:
        super().__init__("requests wait, though nothing runs and nothing is pending")


def count_idle_step(engine: Engine, so_far: int) -> int:
    """Call this after a step that did not run the model. It raises `Stalled` after too many in a row."""
    if _has_an_excuse(engine):
        return 0
    if so_far >= IDLE_STEPS:
        raise Stalled
    if so_far > IDLE_STEPS // 2:
        time.sleep(0.001)  # an offline engine never sleeps, and a grammar thread may need the GIL
    return so_far + 1


def _has_an_excuse(engine: Engine) -> bool:
    scheduler = engine.scheduler
    return bool(
        not scheduler.has_unfinished_requests()
        or scheduler.pause_state.name != "UNPAUSED"
        or scheduler.num_waiting_for_streaming_input  # these count as running, and hold their blocks
        or any(scheduler_output.total_num_scheduled_tokens for scheduler_output in steps_in_flight(engine))
        or any(map(grammars.is_compiling, scheduler.requests.values()))
    )


def why_unschedulable(scheduler: Any, tokens: int) -> str:
    cache = scheduler.cache_config
    room = (cache.num_gpu_blocks - 1) * cache.block_size
    budget = scheduler.max_num_scheduled_tokens
    if tokens > room:
        why = f"its {tokens} tokens do not fit in the KV cache, which holds {room}"
    elif tokens > budget and not scheduler.scheduler_config.enable_chunked_prefill:
        why = f"its {tokens} tokens do not fit in a step of {budget}, and chunked prefill is off"
    else:
        why = f"the scheduler finds no room for its {tokens} tokens, even with the engine to itself"
    return f"it can never be scheduled: {why}"
