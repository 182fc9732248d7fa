"""vLLM compiles on half the cores, in order of arrival, so a few slow grammars stop all others."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.hook_points.grammar import NEW_MANAGER

SLOW_SECONDS, MOST_SLOW = 1.0, 16


class _Compilers(ThreadPoolExecutor):
    """Compiles as many grammars at once as stock does, not counting those that have proved slow."""

    def __init__(self, places: int) -> None:
        super().__init__(places + MOST_SLOW)
        self._places = threading.Semaphore(places)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(_in_its_turn, self._places, lambda: function(*args, **kwargs))


def _in_its_turn(places: threading.Semaphore, compile_grammar: Callable[[], object]) -> object:
    once = threading.Lock()

    def give_way() -> None:
        if once.acquire(blocking=False):
            places.release()

    places.acquire()
    timer = threading.Timer(SLOW_SECONDS, give_way)
    try:
        timer.start()
        return compile_grammar()
    finally:
        timer.cancel()
        give_way()


def pass_slow_grammars(target: Target) -> None:
    NEW_MANAGER.after(target, _replace_the_pool)


def _replace_the_pool(_: None, manager: Any) -> None:
    if type(stock := getattr(manager, "executor", None)) is ThreadPoolExecutor:
        manager.executor = _Compilers(stock._max_workers)
