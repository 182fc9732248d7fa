"""CUDA's virtual memory calls over `memfd` and `mmap`. The types and constants are NVIDIA's own.

Each call refuses what https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__VA.html forbids. As on a GPU,
a new block holds junk, a new mapping has no access, and a write to read-only memory kills the process.
"""

import ctypes
import functools
import mmap
import os

import torch
from cuda.bindings import driver

from vllm_overlay_patches.health import shared_files

GRANULARITY = 2 << 20
PURPOSE = "fake-gpu-block"
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_POSIX = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
_ON_THE_DEVICE = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
_PROTECTIONS = {
    driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READ: mmap.PROT_READ,
    driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE: mmap.PROT_READ | mmap.PROT_WRITE,
}
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_reservations, _mappings, _exportable = [], {}, set()


def cuMemAddressReserve(size, alignment, hint, flags):
    assert size % mmap.PAGESIZE == 0 and alignment & (alignment - 1) == 0 and hint == flags == 0
    start = -(-_inaccessible(None, size + alignment, 0) // alignment) * alignment
    _reservations.append(range(start, start + size))
    return driver.CUdeviceptr(start)


def cuMemCreate(size, properties, flags):
    assert size and size % GRANULARITY == 0 and flags == 0
    assert properties.type == driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    assert (properties.location.type, properties.location.id) == (_ON_THE_DEVICE, 0)
    with shared_files.create(PURPOSE, os.getpid()) as file:
        file.write(b"\xff" * size)
        handle = os.dup(file.fileno())
    if properties.requestedHandleTypes == _POSIX:
        _exportable.add(handle)
    return driver.CUmemGenericAllocationHandle(handle)


def cuMemExportToShareableHandle(handle, kind, flags):
    assert int(handle) in _exportable and kind == _POSIX and flags == 0
    return os.dup(int(handle))


def cuMemImportFromShareableHandle(descriptor, kind):
    assert kind == _POSIX and PURPOSE in os.readlink(f"/proc/self/fd/{descriptor}")
    return driver.CUmemGenericAllocationHandle(os.dup(descriptor))


def cuMemMap(start, size, offset, handle, flags):
    assert start % GRANULARITY == offset == flags == 0 and size == os.fstat(int(handle)).st_size
    assert any(start in each and start + size - 1 in each for each in _reservations)
    assert not any(other < start + size and start < other + length for other, length in _mappings.items())
    assert _libc.mmap(start, size, 0, mmap.MAP_SHARED | _MAP_FIXED, int(handle), 0) == start
    _mappings[start] = size


def cuMemUnmap(start, size):
    assert _mappings.get(start) == size
    _inaccessible(start, _mappings.pop(start), _MAP_FIXED)


def cuMemSetAccess(start, size, descriptions, count):
    (access,), end = descriptions, start
    while end < start + size and end in _mappings:
        end += _mappings[end]
    assert size and end == start + size and count == 1
    assert (access.location.type, access.location.id) == (_ON_THE_DEVICE, 0)
    assert _libc.mprotect(start, size, _PROTECTIONS[access.flags]) == 0


def _inaccessible(start, size, flags):
    return _libc.mmap(start, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE | flags, -1, 0)


def _as_the_bindings_answer(call, *arguments):
    try:
        result = call(*arguments)
    except AssertionError:
        return (driver.CUresult.CUDA_ERROR_INVALID_VALUE,)
    return (driver.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))


def _as_tensor(stock, data, *args, **kwargs):
    if (interface := getattr(data, "__cuda_array_interface__", None)) is None or torch.is_tensor(data):
        return stock(data, *args, **kwargs)
    (size,), (address, _) = interface["shape"], interface["data"]
    return torch.frombuffer((ctypes.c_byte * size).from_address(address), dtype=torch.int8)


def install():
    for name, call in globals().items():
        if name.startswith("cuMem"):
            setattr(driver, name, functools.partial(_as_the_bindings_answer, call))
    torch.as_tensor = functools.partial(_as_tensor, torch.as_tensor)
    torch.cuda.set_per_process_memory_fraction = lambda _: None
