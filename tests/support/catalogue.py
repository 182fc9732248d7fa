"""The built-in patches, and which of them this install needs."""

import platform
from importlib.metadata import version

from tests.support import RELEASE
from vllm_overlay.discovery import discover
from vllm_overlay.versions import among

PATCHES = discover().patches


def is_needed(name):
    spared_by_python = name == "triton-source" and platform.python_version() != "3.10.9"
    spared_by_transformers = name == "pixtral-imports" and among(version("transformers"), "-5.16")
    return PATCHES[name].affects(RELEASE) and not (spared_by_python or spared_by_transformers)
