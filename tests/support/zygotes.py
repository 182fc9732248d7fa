"""Gives each marked test a process of its own, forked from one that has done the slow imports."""

import importlib
import multiprocessing
import os
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor

from vllm_overlay.proof.forking import run_forked

SECONDS_PER_TEST = 300


def _import_torch():
    for module in ("torch", "torch._inductor.lowering", "transformers"):
        importlib.import_module(module)


def _import_vllm_over_stand_ins():
    importlib.import_module("vllm_overlay_patches.stand_ins").prepare()


def _import_vllm_over_pretend_cuda():
    importlib.import_module("vllm_overlay_patches.stand_ins").prepare_cuda()


def _import_a_gdn_layer():
    importlib.import_module("vllm_overlay_patches.stand_ins").prepare_gdn()


def _import_a_hybrid_model():
    importlib.import_module("vllm_overlay_patches.stand_ins").prepare_kv_planning()


PREPARATIONS = {
    "with_kv_planning": _import_a_hybrid_model,
    "with_gdn": _import_a_gdn_layer,
    "before_vllm": _import_torch,
    "with_stand_ins": _import_vllm_over_stand_ins,
    "with_pretend_cuda": _import_vllm_over_pretend_cuda,
}


class Zygote:
    def __init__(self, marker, scratch):
        fork = multiprocessing.get_context("fork")
        self._process = ProcessPoolExecutor(1, fork, _prepare, (marker, str(scratch)))

    def run(self, test, arguments):
        """None if the test passed, or else what went wrong."""
        return self._process.submit(_run_in_fork, test, arguments).result()

    def close(self):
        self._process.shutdown()


def _prepare(marker, scratch):
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_CACHE_ROOT=scratch, TRITON_CACHE_DIR=scratch)
    tempfile.tempdir = scratch
    PREPARATIONS[marker]()


def _run_in_fork(test, arguments):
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
