"""Triton's compiler through the overlay's helper process, in a process that holds the device."""

import os
import resource

import psutil
import torch
import triton

from tests.device.report import finding
from tests.support.switches import stock
from vllm_overlay import NotTried
from vllm_overlay_patches.fakes import kernels


def check(device):
    return [
        finding("Triton: a compile through the helper", _compiles_the_same, device),
        finding("Triton: a crash of LLVM", _survives_a_crash, device),
        finding("Triton: a damaged cache", _rebuilds, device),
    ]


def _target(device):
    if device == "xpu":
        raise NotTried("Triton generates an XPU's code in place")
    return kernels.ADA if device == "cpu" else triton.runtime.driver.active.get_current_target()


def _adds_up(kernel, device):
    if device == "cpu":
        return True, "not launched"
    values = torch.ones(64, device=device)
    kernel[1, 1, 1](values)
    return float(values[0]) == 64, f"launched, it adds 64 ones up to {float(values[0]):g}"


def _compiles_the_same(device):
    with stock():
        kernels.use_an_empty_cache()
        expected = kernels.compile_kernel(target=_target(device)).kernel
    kernels.use_an_empty_cache()
    kernel = kernels.compile_kernel(target=_target(device))
    helpers = [each for each in psutil.Process().children() if "generator.py" in " ".join(each.cmdline())]
    sessions = [os.getsid(each.pid) for each in helpers]
    right, launch = _adds_up(kernel, device)
    same, at_home = kernel.kernel == expected, sessions == [os.getsid(0)]
    return (
        same and right and at_home,
        f"same binary: {same}; one helper, in this session: {at_home}; {launch}",
    )


def _survives_a_crash(device):
    target = _target(device)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        kernels.compile_kernel(target=kernels.UNKNOWN_TO_LLVM)
    except RuntimeError as error:
        kernels.use_an_empty_cache()
        right, launch = _adds_up(kernels.compile_kernel(target=target), device)
        return right and "The retry" in str(
            error
        ), f"{type(error).__name__}, then the next kernel compiles; {launch}"
    raise NotTried("this LLVM does not crash on the sample")


def _rebuilds(device):
    cache = kernels.use_an_empty_cache()
    whole = kernels.compile_kernel(target=_target(device)).kernel
    (binary,) = (file for file in cache.rglob("add_up.*") if file.suffix in (".cubin", ".hsaco"))
    os.truncate(binary, len(whole) // 2)
    kernel = kernels.compile_kernel(target=_target(device))
    right, launch = _adds_up(kernel, device)
    return right and kernel.kernel == whole, f"half a binary is rebuilt; {launch}"
