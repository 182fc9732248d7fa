"""Importing this makes a worker carry out a test's orders. On a CUDA card, the device's faults are real."""

import collections
import ctypes
import functools
import os
import resource
import signal
import time

import torch
from vllm.v1.worker.worker_base import WorkerWrapperBase

from tests.device.orders import VARIABLE, Orders

_CYCLES_IN_AN_HOUR = 3600 * 2 * 10**9
_STEPS_OF_A_CULPRIT = 3
_orders, _steps, _seeds = Orders(os.environ[VARIABLE]), collections.Counter(), {}


class Extension:
    """`--worker-extension-cls` needs a class, and is how this module gets imported."""


def device_error(device):
    if device.type != "cuda":
        raise RuntimeError("CUDA error: device-side assert triggered")
    # The index is checked by the kernel, so the error surfaces in some later call, and then in all.
    torch.ones(2, device=device).index_select(0, torch.tensor([5], device=device))


def out_of_memory(device):
    if device.type == "cpu":
        raise torch.OutOfMemoryError("CUDA out of memory.")
    torch.empty(2**42, dtype=torch.uint8, device=device)


def crash(_):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(1)


def kill(_):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(device):
    if device.type == "cuda":
        torch.cuda._sleep(_CYCLES_IN_AN_HOUR)
    else:
        time.sleep(3600)


def _fault_that_is_due(scheduler_output):
    for new in scheduler_output.scheduled_new_reqs:
        _seeds[new.req_id] = new.sampling_params and new.sampling_params.seed
    _steps.update(iter(scheduler_output.num_scheduled_tokens))
    seeds = {
        _seeds[each] for each in scheduler_output.num_scheduled_tokens if _steps[each] >= _STEPS_OF_A_CULPRIT
    }
    for file, order in _orders.pending().items():
        _steps[file] += 1
        if "seed" in order and order["seed"] in seeds:
            return order["fault"]
        if "seed" not in order and _steps[file] > order["after_steps"]:
            file.unlink()
            return order["fault"]
    return None


@functools.wraps(_stock := WorkerWrapperBase.execute_model)
def _execute_model(wrapper, scheduler_output):
    result = _stock(wrapper, scheduler_output)
    is_working = wrapper.rpc_rank == 0 and scheduler_output.total_num_scheduled_tokens
    if is_working and (fault := _fault_that_is_due(scheduler_output)):
        globals()[fault](wrapper.worker.model_runner.device)
    return result


WorkerWrapperBase.execute_model = _execute_model
