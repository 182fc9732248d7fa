"""Holds up every one of the compiler's threads, and then sends a small schema."""

import threading
from concurrent.futures import wait
from typing import Any
from unittest import mock

from vllm.v1.request import Request
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import asking_for
from vllm_overlay_patches.fakes.engine import ScriptedEngine, admit

_SECONDS_OF_PATIENCE = 4


def _behind(first: str) -> None:
    def compile_slowly(backend: Any, kind: Any, text: str, *args: Any, **kwargs: Any) -> Any:
        if "slow" in text:  # waiting plays the minutes that a deeply nested schema takes
            over.wait()
        return stock(backend, kind, text, *args, **kwargs)

    stock, over = XgrammarBackend.compile_grammar, threading.Event()
    with mock.patch("multiprocessing.cpu_count", lambda: 2):
        engine = ScriptedEngine()
    with mock.patch.object(XgrammarBackend, "compile_grammar", compile_slowly):
        for word in (first, "small"):
            request = Request.from_engine_core_request(
                admit(engine.processor, asking_for(json={"const": word})), None
            )
            engine.scheduler.structured_output_manager.grammar_init(request)
        is_late = wait([request.structured_output_request._grammar], _SECONDS_OF_PATIENCE).not_done
        over.set()
    if is_late:
        raise Fault(f"a small schema still waits after {_SECONDS_OF_PATIENCE} s")


CASES = Cases(SCRIPTED_MODEL, lambda: _behind("quick"))
CASES.add("a slow schema is ahead", _behind, "slow")
