"""Runs the real `vllm serve` as far as its event loop, and then has vLLM's manager start an engine."""

import importlib
import inspect
import os
import sys
import sysconfig
from types import ModuleType
from typing import Any
from unittest import mock

import psutil

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import require
from vllm_overlay_patches.fakes.worker import llama_config


def _engine_was_there_before_it_was_asked_for(script: str) -> bool:
    command = importlib.import_module("vllm.entrypoints.cli.main")
    config, answers = llama_config(), []

    def start_an_engine(server: Any) -> None:
        server.close()
        earlier = {each.pid for each in psutil.Process().children()}
        (engine,) = (manager := _manager(config)).processes
        if not engine.is_alive():
            raise RuntimeError(f"the engine's process exits with {engine.exitcode}")
        answers.append(engine.pid in earlier)
        engine.kill()
        manager.processes.clear()

    sys.modules["__main__"] = ModuleType("__main__")
    sys.modules["__main__"].__file__ = os.path.join(sysconfig.get_path("scripts"), script)
    sys.argv = [script, "serve", config.model_config.model]
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    with mock.patch("uvloop.run", start_an_engine):
        command.main()
    return answers.pop()


def _manager(config: Any) -> Any:
    kind = importlib.import_module("vllm.v1.engine.utils").CoreEngineProcManager
    known = {
        "local_engine_count": 1,
        "start_index": 0,
        "local_start_index": 0,
        "vllm_config": config,
        "handshake_address": "inproc://nobody",
        "executor_class": importlib.import_module("vllm.v1.executor.uniproc_executor").UniProcExecutor,
        "target_fn": importlib.import_module("vllm.v1.engine.core").EngineCoreProc.run_engine_core,
    }
    parameters = inspect.signature(kind).parameters.values()
    return kind(
        **{each.name: known.get(each.name, False) for each in parameters if each.default is each.empty}
    )


def _serve() -> None:
    require(len(os.sched_getaffinity(0)) > 1, "second processor")
    if not _engine_was_there_before_it_was_asked_for("vllm"):
        raise Fault("the engine's process begins only once the front end has done its imports")


def _serve_from_another_script() -> None:
    if _engine_was_there_before_it_was_asked_for("launcher.py"):
        raise Fault("an engine is started without its launcher's code")


CASES = Cases("no server runs, and the engine is ended once its process exists", _serve_from_another_script)
CASES.add("the engine's process", _serve)
