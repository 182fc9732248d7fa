"""Stands in for the device's copies to and from host memory. It takes one KV cache group and equal blocks."""

import ctypes
import importlib
from types import SimpleNamespace

import torch


def install():
    specs = importlib.import_module("vllm.v1.kv_offload.cpu.spec")
    specs.CPUOffloadingSpec.get_worker = lambda _, caches: Copier(caches)
    specs.CPUOffloadingSpec.get_handlers = lambda _, caches: _as_handlers(specs, Copier(caches))


def _as_handlers(specs, copier):
    """Older releases have a handler for each direction."""
    device, host = specs.GPULoadStoreSpec, specs.CPULoadStoreSpec
    for kinds, submit in {(device, host): copier.submit_store, (host, device): copier.submit_load}.items():
        yield *kinds, _Handler(copier, submit)


class _Handler:
    def __init__(self, copier, submit):
        self.transfer_async = lambda job, ends: submit(job, *ends)
        self.get_finished, self.wait, self.shutdown = copier.get_finished, copier.wait, copier.shutdown


class Copier:
    """Each copy is done by the time that it has been submitted."""

    def __init__(self, caches):
        self._tensors = [
            each.tensor.view(torch.int8).view(-1, each.page_size_bytes) for each in caches.tensors
        ]
        self._host, self._finished = {}, []

    def submit_store(self, job, device, host):
        for block, pages in zip(host.block_ids.tolist(), self._pages(device), strict=True):
            self._host[block] = [ctypes.string_at(*page) for page in pages]
        return self._finish(job)

    def submit_load(self, job, host, device, **_):
        for block, pages in zip(host.block_ids.tolist(), self._pages(device), strict=True):
            for (address, size), content in zip(pages, self._host[block], strict=True):
                ctypes.memmove(address, content, size)
        print(f"{len(host.block_ids)} offloaded blocks were loaded", flush=True)
        return self._finish(job)

    def get_finished(self):
        finished, self._finished = self._finished, []
        return finished

    def is_ready(self):
        return True

    def wait(self, *_):
        pass

    make_compute_wait = start_deferred_setup = shutdown = wait

    def _pages(self, device):
        """Returns the addresses and sizes of each block's pages."""
        if hasattr(device, "ptrs"):
            pages = list(zip(device.ptrs.tolist(), device.sizes.tolist(), strict=True))
            (count,) = device.group_block_counts
            return [pages[block::count] for block in range(count)]
        blocks = device.block_ids.tolist()
        return [[(each[block].data_ptr(), each.shape[1]) for each in self._tensors] for block in blocks]

    def _finish(self, job):
        statistics = dict.fromkeys(("transfer_size", "transfer_time", "transfer_type"))
        self._finished.append(SimpleNamespace(job_id=job, success=True, fatal=False, **statistics))
        return True
