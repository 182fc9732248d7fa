"""`python -m tests.fake_gpu.serve serve KIND FLAG...` is `vllm serve` on the fake GPU, with a tiny model."""

import importlib
import os
import sys

from vllm_overlay_patches import fakes

if __name__ == "__main__":
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"  # so that the engine has the fake too
    fakes.prepare_fake_gpu()
    models = importlib.import_module("vllm_overlay_patches.fakes.fake_gpu.models")
    sys.argv[2] = models.folder(sys.argv[2])
    importlib.import_module("vllm.entrypoints.cli.main").main()
