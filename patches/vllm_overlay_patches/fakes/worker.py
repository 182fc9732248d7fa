"""What vLLM's warmups see of a worker that has loaded a plain Llama."""

import functools
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
from vllm import config as configs
from vllm import distributed

from vllm_overlay_patches.fakes.model import CONTEXT_LENGTH, model_folder


class Inert:
    """Has the attributes that it is given. Any other is empty and false, and does nothing when called."""

    def __init__(self, **attributes: object) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Inert()

    def __call__(self, *_: Any, **__: Any) -> "Inert":
        return Inert()

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0


@functools.cache
def llama_config() -> Any:
    return configs.VllmConfig(
        model_config=configs.ModelConfig(model=model_folder(), dtype="bfloat16", enforce_eager=True),
        device_config=configs.DeviceConfig("cpu"),
        cache_config=configs.CacheConfig(block_size=16, enable_prefix_caching=False),
        scheduler_config=configs.SchedulerConfig(max_model_len=CONTEXT_LENGTH, is_encoder_decoder=False),
    )


def join_ranks(config: Any, rank: int = 0, ranks: int = 1, meeting_place: str | None = None) -> None:
    """vLLM's real process groups, over gloo. They meet through a file: a TCP store would listen publicly."""
    address = f"file://{meeting_place or tempfile.mkdtemp()}/rendezvous"
    with configs.set_current_vllm_config(config):
        distributed.init_distributed_environment(ranks, rank, address, rank, backend="gloo")
        distributed.initialize_model_parallel(ranks, backend="gloo")


def make_worker(config: Any, model: Any = None, drafter: Any = None) -> Any:
    model = torch.nn.Sequential(torch.nn.Linear(2, 2)) if model is None else model
    parts = ("model_config", "scheduler_config", "cache_config", "compilation_config", "parallel_config")
    shared = {
        **{part: getattr(config, part) for part in parts},
        "vllm_config": config,
        "device": torch.device("cpu"),
        "get_model": lambda: model,
        "get_draft_model": lambda: drafter,
    }
    runner = Inert(**shared, speculator=None, extensible_kv_cache=None)
    return Inert(**shared, model_runner=runner, use_v2_model_runner=True)
