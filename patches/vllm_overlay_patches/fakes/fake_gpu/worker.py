"""vLLM's GPU worker, without the parts that measure or warm up a real device."""

import importlib
import tempfile
import zlib
from typing import Any
from unittest import mock

import torch
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader
from vllm.platforms import current_platform
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.workspace import init_workspace_manager

from vllm_overlay_patches.compat import runners
from vllm_overlay_patches.fakes.fake_gpu import graphs, kernels

SEEDED_WEIGHTS = "seeded"
_KV_CACHE_BYTES = 64 << 20
# A Mamba layer's state decays slowly, and nothing passes it by.
_CONSTANTS = {"A_log": -3.0, "A": -0.05, "dt_bias": 0.0, "D": 0.0, "bias": 0.0}


class Worker(gpu_worker.Worker):
    def init_device(self) -> None:
        self.device = torch.device("cpu")
        rendezvous = f"file://{tempfile.mkdtemp()}/rendezvous"  # a TCP store would listen on every interface
        gpu_worker.init_worker_distributed_environment(self.vllm_config, 0, rendezvous, 0, "gloo")
        init_workspace_manager(self.device)
        uses_v2 = runners.uses_v2(self.vllm_config, current_platform)
        runner = importlib.import_module(runners.V2_MODULE if uses_v2 else runners.V1_MODULE).GPUModelRunner
        self.model_runner = runner(self.vllm_config, self.device)

    def load_model(self, **_: object) -> None:
        with gpu_worker.set_current_vllm_config(self.vllm_config):
            self.model_runner.load_model()
        kernels.install()

    def determine_available_memory(self) -> int:
        return _KV_CACHE_BYTES

    def compile_or_warm_up_model(self) -> Any:
        if not self.model_config.enforce_eager:
            with graphs.warming_up(), mock.patch("gc.collect"):  # it would take most of the time
                self.model_runner.capture_model()
        times = getattr(gpu_worker, "CompilationTimes", None)
        return times(0.0, 0.0) if times else 0.0

    def shutdown(self) -> None:
        """There is no device memory to give back."""


@register_model_loader(SEEDED_WEIGHTS)
class _SeededWeights(DummyModelLoader):
    """Weights with which the next token depends on the whole context, so that a wrong state shows."""

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        for name, weight in model.named_parameters():
            values = torch.randn(
                weight.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode()))
            )
            weight.data.copy_(_scaled(name, values))


def _scaled(name: str, values: torch.Tensor) -> torch.Tensor:
    if (constant := _CONSTANTS.get(name.rpartition(".")[2])) is not None:
        return torch.full_like(values, constant)
    if values.ndim == 1:
        return 0.5 + 0.1 * values
    if "embed" in name:
        return values
    return values * (2 if "lm_head" in name or "_proj" in name else 1) / values.shape[-1] ** 0.5
