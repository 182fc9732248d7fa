"""Lets the CPU schedule asynchronously, as a GPU does by default. Its streams and events do nothing."""

import contextlib
import importlib.util
import os

import torch
from vllm.platforms.cpu import CpuPlatform


class OverlappingPlatform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config):
        wanted = vllm_config.scheduler_config.async_scheduling
        super().check_and_update_config(vllm_config)
        vllm_config.scheduler_config.async_scheduling = wanted
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"  # spares each rank the import


class _Done:
    """A stream or an event, on a device that has always finished."""

    device = torch.device("cpu")

    def __init__(self, *_, **__):
        pass

    def __getattr__(self, name):
        return _Done

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def install():
    for name in ("Event", "Stream", "current_stream", "set_stream"):
        setattr(torch.cuda, name, _Done)
    torch.cuda.stream = contextlib.nullcontext
    torch.Event = _Done
    torch.Tensor.record_stream = lambda *_: None
    # Some releases' CPU runner has versions of these that leave out what asynchronous scheduling reads.
    if importlib.util.find_spec("vllm.v1.worker.cpu_model_runner"):
        cpu_runner = importlib.import_module("vllm.v1.worker.cpu_model_runner").CPUModelRunner
        for name in {"_copy_valid_sampled_token_count", "_get_valid_sampled_token_count"} & {
            *vars(cpu_runner)
        }:
            delattr(cpu_runner, name)


def replace_placeholders(runner):
    """Older CPU runners hold streams and events that lack what asynchronous scheduling calls."""
    for name, value in vars(runner).items():
        if type(value).__name__.endswith("Placeholder"):
            setattr(runner, name, _Done())
