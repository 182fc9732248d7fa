"""What the start-up patches save and cost: the kernel warmup of a Llama, and compiling vLLM's kernels.

vLLM is imported once, over a pretend CUDA device. Each measurement runs in a fork of that process,
with the overlay switched on or off.
"""

import argparse
import gc
import importlib
import os
import sys
import tempfile
import time

import psutil

from benchmarks.paired import compare, in_fork
from tests.support import QUIET_AND_LOCAL
from vllm_overlay import runtime

KERNELS = 20


def on_one_side(function, overlay):
    def run():
        os.environ["VLLM_OVERLAY"] = str(int(overlay))
        # Without this patch, some Pythons cannot run the stock warmup at all.
        if not overlay and sys.version_info < (3, 11, 2):
            os.environ.update(VLLM_OVERLAY="1", VLLM_OVERLAY_DISABLE="lazy-warmups,triton-crash,triton-cache")
        runtime.load_as_plugin()
        gc.collect()  # touches every object, so that copy-on-write is not what gets timed
        return function()

    return in_fork(run)


def report(label, function, counted, pairs):
    compare(label, lambda overlay: on_one_side(function, overlay)[0], pairs)
    stock, overlay = (on_one_side(function, overlay)[1] for overlay in (False, True))
    print(f"  {counted}: stock {stock}, overlay {overlay}")


def measure_warmup(pairs):
    from vllm_overlay_patches.fakes.worker import join_ranks, llama_config, make_worker
    from vllm_overlay_patches.startup.lazy_warmups.reproduction import warm_up

    for module in ("v1.worker.gpu_worker", "v1.worker.gpu.model_runner", "model_executor.models.llama"):
        importlib.import_module(f"vllm.{module}")  # as a worker has by then

    def warmup():
        join_ranks(llama_config())
        worker, modules, began = make_worker(llama_config()), len(sys.modules), time.perf_counter()
        warm_up(worker)
        return time.perf_counter() - began, len(sys.modules) - modules

    report("kernel warmup", warmup, "modules imported", pairs)


def measure_compiles(pairs, scratch):
    import triton

    from tests.support import real_kernels

    os.environ["TRITON_CACHE_DIR"] = scratch
    candidates = list(real_kernels.candidates())
    names = on_one_side(lambda: [source.hash() for source, _ in real_kernels.compile_some(KERNELS)], False)
    chosen = on_one_side(lambda: [i for i, source in enumerate(candidates) if source.hash() in names], False)
    triton.runtime.cache.triton_key()  # hashes Triton's library once a process, which would hide the rest

    def compile_all(cache):
        os.environ["TRITON_CACHE_DIR"] = cache
        began = time.perf_counter()
        for index in chosen:
            triton.compile(candidates[index], target=real_kernels.HOPPER)
        return time.perf_counter() - began, len(psutil.Process().children())

    label = f"{len(chosen)} kernels"
    report(f"{label}, cold", lambda: compile_all(tempfile.mkdtemp(dir=scratch)), "processes", pairs)
    report(f"{label}, warm", lambda: compile_all(scratch), "processes", pairs * 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=15)
    pairs = parser.parse_args().pairs
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch
        importlib.import_module("vllm_overlay_patches.fakes").prepare_cuda()
        measure_warmup(pairs)
        measure_compiles(pairs, scratch)


if __name__ == "__main__":
    main()
