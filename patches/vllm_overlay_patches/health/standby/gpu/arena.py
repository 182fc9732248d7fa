"""A range of GPU addresses, backed through CUDA's virtual memory API by blocks that can outlive a process.

See https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__VA.html. The driver frees a block when the last
mapping, handle and file descriptor of it have gone.
"""

import importlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

BLOCK_UNIT = 128 << 20
"""The scratch block has this size, and every other block a multiple of it."""
_GRANULARITY = 2 << 20
_TENSOR_ALIGNMENT = 512  # as in torch's own allocator


class Arena:
    def __init__(self) -> None:
        self._driver = importlib.import_module("cuda.bindings.driver")
        self._posix = self._driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        self._device = torch.cuda.current_device()
        size = _rounded_up(torch.cuda.mem_get_info()[1], BLOCK_UNIT)
        self._address = int(self._call("cuMemAddressReserve", size, _GRANULARITY, 0, 0))
        self.blocks: list[tuple[Any, int]] = []
        """The handle and the size of each block that is mapped, in the order of their addresses."""
        self.used = 0

    @property
    def size(self) -> int:
        return sum(size for _, size in self.blocks)

    def take(self, nbytes: int) -> int:
        """Returns the offset of that many unused bytes."""
        if nbytes > self.size - self.used:
            raise MemoryError(f"{nbytes} bytes do not fit into the shared GPU memory")
        offset = self.used
        self.used += _rounded_up(nbytes, _TENSOR_ALIGNMENT)
        return offset

    def make_room(self, nbytes: int, block_bytes: int = 0) -> None:
        """Adds a block, of at least `block_bytes`, unless `nbytes` are still unused."""
        if (lacking := nbytes - (self.size - self.used)) > 0:
            size = _rounded_up(max(lacking, block_bytes), BLOCK_UNIT)
            self.map([(self.create(size), size)], is_writable=True)

    def tensor(self, offset: int, nbytes: int) -> torch.Tensor:
        interface = {
            "shape": (nbytes,),
            "typestr": "|i1",
            "data": (self._address + offset, False),
            "version": 2,
        }
        tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        if tensor.data_ptr() != self._address + offset:  # torch copies what it takes for another device's
            raise RuntimeError("torch has copied the shared memory")
        return tensor

    def holds(self, storage: torch.UntypedStorage) -> bool:
        return bool(0 <= storage.data_ptr() - self._address < self.size)

    def create(self, size: int) -> Any:
        properties = self._driver.CUmemAllocationProp()
        properties.type = self._driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.requestedHandleTypes = self._posix
        self._locate(properties.location)
        return self._call("cuMemCreate", size, properties, 0)

    def export(self) -> list[int]:
        """Returns a new file descriptor for each block."""
        return [
            int(self._call("cuMemExportToShareableHandle", each, self._posix, 0)) for each, _ in self.blocks
        ]

    def open(self, descriptor: int) -> Any:
        return self._call("cuMemImportFromShareableHandle", descriptor, self._posix)

    def map(self, blocks: Sequence[tuple[Any, int]], is_writable: bool) -> None:
        """Maps the blocks after those that are already there."""
        end = self._address + self.size
        for handle, size in blocks:
            self._call("cuMemMap", end, size, 0, handle, 0)
            self.blocks.append((handle, size))
            end += size
        self.set_access(is_writable)

    def unmap(self) -> None:
        start = self._address
        for _, size in self.blocks:
            self._call("cuMemUnmap", start, size)
            start += size
        self.blocks = []

    def set_access(self, is_writable: bool) -> None:
        access, flags = self._driver.CUmemAccessDesc(), self._driver.CUmemAccess_flags
        self._locate(access.location)
        access.flags = (
            flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE if is_writable else flags.CU_MEM_ACCESS_FLAGS_PROT_READ
        )
        if self.blocks:
            self._call("cuMemSetAccess", self._address, self.size, [access], 1)

    def _locate(self, location: Any) -> None:
        location.type, location.id = self._driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, self._device

    def _call(self, name: str, *arguments: object) -> Any:
        status, *results = getattr(self._driver, name)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name} returned {status.name}")
        return results[0] if results else None


def _rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
