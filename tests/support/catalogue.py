"""The built-in patches, and which of them this install needs."""

import platform

from tests.support import RELEASE
from vllm_overlay.discovery import discover

PATCHES = discover().patches


def is_needed(name):
    spared_by_python = name == "triton-source" and platform.python_version() != "3.10.9"
    return PATCHES[name].affects(RELEASE) and not spared_by_python
