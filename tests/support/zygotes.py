"""Gives each marked test a process of its own, forked from one that has done the slow imports."""

import gc
import importlib
import multiprocessing
import os
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor

from vllm_overlay.patch import resolve
from vllm_overlay.proof.forking import run_forked

SECONDS_PER_TEST = 300


def _import_torch():
    for module in ("torch", "torch._inductor.lowering", "transformers"):
        importlib.import_module(module)


MARKER_FOR_PRELOAD = {
    "vllm_overlay_patches.fakes:prepare": "with_fakes",
    "vllm_overlay_patches.fakes:prepare_routes": "with_fakes",  # this does the imports of both
    "vllm_overlay_patches.fakes:prepare_cuda": "with_pretend_cuda",
    "vllm_overlay_patches.fakes:prepare_kv_planning": "with_kv_planning",
    "vllm_overlay_patches.fakes:prepare_gdn": "with_gdn",
    "vllm_overlay_patches.fakes:prepare_fake_gpu": "with_fake_gpu",
}
PREPARATIONS = {"before_vllm": _import_torch, "with_cpu_shim": "tests.live.recovery.in_process:prepare"} | {
    marker: preload for preload, marker in MARKER_FOR_PRELOAD.items()
}


class Zygote:
    def __init__(self, marker, scratch):
        fork = multiprocessing.get_context("fork")
        self._process = ProcessPoolExecutor(1, fork, _prepare, (marker, str(scratch)))

    def run(self, test, arguments):
        return self._process.submit(run_in_fork, test, arguments).result()

    def close(self):
        self._process.shutdown()


def _prepare(marker, scratch):
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_CACHE_ROOT=scratch, TRITON_CACHE_DIR=scratch)
    tempfile.tempdir = scratch
    resolve(PREPARATIONS[marker])()
    gc.freeze()  # or the collector of each fork would walk, and so copy, all that was imported


def run_in_fork(test, arguments):
    """None if the test passed, or else what went wrong."""
    with tempfile.TemporaryFile("w+") as report:

        def run():
            try:
                test(**arguments)
            except BaseException:
                traceback.print_exc(file=report)
                report.flush()

        ending = run_forked(run, SECONDS_PER_TEST)
        report.seek(0)
        return ending or report.read() or None
