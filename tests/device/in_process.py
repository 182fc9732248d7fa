"""The steps that import torch, each in a process of its own: `FUNCTION ANSWER_FILE DEVICE ...`."""

import importlib
import importlib.metadata
import json
import platform
import sys
from pathlib import Path

import torch
import vllm

import vllm_overlay
from tests.live import models
from vllm_overlay import runtime


def prepare(device, folder):
    """Writes the models, and describes the machine."""
    if not runtime.started:
        sys.exit("the overlay is not active in this Python; see `python -m vllm_overlay status`")
    device = device or getattr(torch.accelerator.current_accelerator(check_available=True), "type", None)
    if device is None or not torch.get_device_module(device).is_available():
        sys.exit("torch finds no such accelerator; `--device cpu` runs what a CPU can")
    models.write_for_device(Path(folder))
    name = "none: torch and Triton's interpreter play it" if device == "cpu" else None
    return {
        "Device type": device,
        "Device": name or torch.get_device_module(device).get_device_name(),
        "vllm-overlay": vllm_overlay.__version__,
        "vLLM": vllm.__version__,
        "torch": torch.__version__,
        "Triton": importlib.import_module("triton").__version__,
        "Python": platform.python_version(),
    }


def check_triton(device):
    return importlib.import_module("tests.device.compiling").check(device)


def check_gdn(device):
    if device == "cpu":
        importlib.import_module("vllm_overlay_patches.fakes").prepare_gdn()
    return importlib.import_module("tests.device.gated_delta").check(device)


if __name__ == "__main__":
    function, answer, *arguments = sys.argv[1:]
    Path(answer).write_text(json.dumps(globals()[function](*arguments)))
