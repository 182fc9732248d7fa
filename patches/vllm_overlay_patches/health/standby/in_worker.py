"""Runs in a worker. On a CPU it only compares weights, and on an NVIDIA GPU it also shares memory."""

import importlib
import os
import pickle
from contextvars import ContextVar
from typing import Any

from vllm_overlay import Proceed, Target, describe
from vllm_overlay_patches.health import shared_files
from vllm_overlay_patches.health.standby import coverage, messages
from vllm_overlay_patches.hook_points import InstanceHookPoint

ROLE = "standby-role"
_LAYERWISE = "vllm.model_executor.model_loader.reload.layerwise"
_INIT_DEVICE = InstanceHookPoint("Worker.init_device")
_LOAD_MODEL = InstanceHookPoint("Worker.load_model")
_MEASURE = InstanceHookPoint("Worker.determine_available_memory")
_ALLOCATE = InstanceHookPoint("Worker.initialize_from_config")
loading: ContextVar[Any] = ContextVar("deferred_loading", default=None)
"""The `DeferredLoading` of a standby that is loading its model."""


class Unfit(Exception):
    """There can be no standby. The message completes a sentence that ends in "because"."""


def wrap_the_worker(target: Target) -> None:
    target.after("Worker.__init__", _take_role)
    _INIT_DEVICE.around(target, lambda proceed, worker: worker._overlay_gpu.init_device(proceed))
    _LOAD_MODEL.around(target, lambda proceed, worker: worker._overlay_gpu.load_model(proceed))
    _MEASURE.around(target, lambda proceed, worker: worker._overlay_gpu.measure(proceed))
    _ALLOCATE.around(target, _allocate)
    loader = target.at("vllm.model_executor.model_loader.utils")
    loader.around("initialize_model", _construct_model)
    loader.around("device_loading_context", _process_weights)
    # Online quantisation finishes each layer while the checkpoint is still being read.
    target.at(_LAYERWISE).after("_layerwise_process", _share_the_layer)


def _take_role(_: None, worker: Any) -> None:
    file = shared_files.held_by(os.getpid(), ROLE) or shared_files.held_by(os.getppid(), ROLE)
    if file is None:
        return
    with file:
        role: messages.Role = pickle.loads(shared_files.contents(file))
    rank = role.ranks and role.ranks[worker.rank]
    if coverage.is_on_nvidia():
        if rank:
            worker._overlay_gpu = _module("gpu.borrower").Borrower(worker, rank)
        else:
            worker._overlay_gpu = _module("gpu.owner").Owner(worker)
        for hook_point in (_INIT_DEVICE, _LOAD_MODEL, _MEASURE, _ALLOCATE):
            hook_point.attach(worker)


def _allocate(proceed: Proceed[None], worker: Any, kv_cache_config: Any) -> None:
    worker._overlay_gpu.allocate_kv_cache(proceed, kv_cache_config)


def _construct_model(proceed: Proceed[Any]) -> Any:
    return deferral.construct(proceed) if (deferral := loading.get()) else proceed()


def _process_weights(proceed: Proceed[Any], module: Any) -> Any:
    return deferral.processing(module, proceed()) if (deferral := loading.get()) else proceed()


def _share_the_layer(_: None, layer: Any) -> None:
    if deferral := loading.get():
        deferral.share(layer)


# An engine calls the following functions in its workers.


def describe_rank(worker: Any) -> messages.Rank | messages.Declined:
    """This must not raise, since that would leave the other workers' replies unread in a serving engine."""
    try:
        rank = messages.Rank(_module("fingerprints").of_worker(worker))
        return worker._overlay_gpu.offer(rank) if coverage.is_on_nvidia() else rank
    except Exception as error:
        return messages.Declined(str(error) if isinstance(error, Unfit) else describe(error))


def finish_warming_up(worker: Any) -> messages.Fingerprints:
    fingerprints: messages.Fingerprints = _module("fingerprints").of_worker(worker)
    if coverage.is_on_nvidia():
        worker._overlay_gpu.finish_warming_up()
    return fingerprints


def take_over(worker: Any) -> None:
    if coverage.is_on_nvidia():
        worker._overlay_gpu.take_over()


def allow_writes(worker: Any) -> None:
    if gpu := getattr(worker, "_overlay_gpu", None):
        gpu.allow_writes()


def _module(name: str) -> Any:
    """These import torch and the CUDA bindings, which only a worker with a role needs."""
    return importlib.import_module(f"{__package__}.{name}")
