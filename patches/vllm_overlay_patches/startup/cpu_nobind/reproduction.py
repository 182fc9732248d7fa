"""Has vLLM's real manager of OpenMP threads prepare a CPU worker's environment."""

import importlib
import os
from unittest import mock

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.fakes import require
from vllm_overlay_patches.fakes.worker import llama_config

_MODULE = "vllm.utils.ompmultiprocessing"


def _prepare_a_worker(cores: str, threads: str | None) -> None:
    require(locate(_MODULE), "manager of OpenMP threads")
    module, config = importlib.import_module(_MODULE), llama_config()
    os.environ["VLLM_CPU_OMP_THREADS_BIND"] = cores
    os.environ.pop("OMP_NUM_THREADS", None)
    with mock.patch.object(module.current_platform, "is_cpu", return_value=True):
        with Fault.on(IndexError, saying="start-up fails"):
            manager = module.OMPProcessManager(config)
        with manager.configure_omp_envs(rank=0, local_rank=0):
            if (found := os.environ.get("OMP_NUM_THREADS")) != threads:
                raise Fault(f"with {cores} the worker gets {found} threads")


CASES = Cases("the platform says that it is a CPU", lambda: _prepare_a_worker("0-2", "3"))
CASES.add("unbound threads", _prepare_a_worker, "nobind", None)
