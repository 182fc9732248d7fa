"""Real offline engines in a test's own process, forked from one that has imported vLLM over the CPU shim."""

import gc
import importlib
import os
import sys
import tempfile
from pathlib import Path

from tests.live.server import ENGINE_OPTIONS, shim_environment
from tests.support import RELEASE
from vllm_overlay.versions import among

RUNNERS = [runner for runner, releases in {"V1": "-0.33", "V2": "0.23-"}.items() if among(RELEASE, releases)]
_SLOW_MODULES = (
    "vllm.entrypoints.llm",
    "vllm.v1.engine.core",
    "cpu_shim.worker",
    "vllm.model_executor.models.llama",
    "xgrammar",
)


def prepare():
    os.environ.update(shim_environment(Path(tempfile.gettempdir()), overlay=True), CPU_SHIM_OVERLAPS="1")
    del os.environ["VLLM_TARGET_DEVICE"]  # later releases would then ignore the shim's platform
    sys.path.insert(0, os.environ["PYTHONPATH"].split(os.pathsep)[0])
    for module in _SLOW_MODULES:
        importlib.import_module(module)
    registry = importlib.import_module("vllm.model_executor.models.registry")
    registry._run_in_subprocess = lambda inspect_model: inspect_model()
    gc.freeze()  # vLLM collects several times as it starts


def start(model, runner_version, **options):
    from vllm import LLM

    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = str(int(runner_version == "V2"))
    ranks = options.get("tensor_parallel_size", 1) * options.get("pipeline_parallel_size", 1)
    if among(RELEASE, "0.20"):
        os.environ["VLLM_CPU_OMP_THREADS_BIND"] = "|".join([os.environ["VLLM_CPU_OMP_THREADS_BIND"]] * ranks)
    defaults = {
        "enforce_eager": True,
        "dtype": "float32",
        "max_num_seqs": 16,
        "block_size": 32,
        "num_gpu_blocks_override": 128,
        "async_scheduling": False,
        "enable_prefix_caching": True,
        "disable_log_stats": False,
        "gpu_memory_utilization": 0.1,
    }
    llm = LLM(str(model), **ENGINE_OPTIONS | defaults | options)
    assert core_of(llm).async_scheduling == (defaults | options)["async_scheduling"]
    assert set(llm.collective_rpc(_is_v2)) == {runner_version == "V2"}
    return llm


def _is_v2(worker):
    return hasattr(worker.model_runner, "req_states")


def core_of(llm):
    return llm.llm_engine.engine_core.engine_core
