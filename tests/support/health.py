"""A real front end and engine process over the paged model, with short limits."""

import asyncio
import functools
import json
import os
import time
from pathlib import Path

import psutil


def in_a_loop(test):
    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(asyncio.wait_for(test(**arguments), 120))

    return run


def start_engine(blocked=1, spinning=60, reports=None):
    """The module that serves, and what this process logs."""
    from vllm_overlay_patches.fakes import logged, served

    os.environ.update(VLLM_OVERLAY_BLOCKED_SECONDS=str(blocked), VLLM_OVERLAY_SPINNING_SECONDS=str(spinning))
    if reports:
        os.environ["VLLM_OVERLAY_REPORTS"] = str(reports)
    return served, logged.from_now_on()


def executor(name):
    """With "mp", the worker has a process of its own."""
    from vllm.v1.executor.multiproc_executor import MultiprocExecutor
    from vllm.v1.executor.uniproc_executor import UniProcExecutor

    return {"uni": UniProcExecutor, "mp": MultiprocExecutor}[name]


def engine_process(front_end):
    return psutil.Process(front_end.engine_core.resources.engine_manager.processes[0].pid)


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (await found if asyncio.iscoroutine(found := condition()) else found):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        await asyncio.sleep(0.05)


def reports_in(folder):
    return [json.loads(file.read_text()) for file in sorted(Path(folder).glob("*.json"))]


def sample(name, **labels):
    from prometheus_client import REGISTRY

    return REGISTRY.get_sample_value(f"vllm:overlay_{name}", labels)
