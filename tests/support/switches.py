"""Switches the overlay within a process that has imported vLLM."""

import contextlib
import os
from unittest import mock

from vllm_overlay import runtime


@contextlib.contextmanager
def settings(**variables):
    try:
        with mock.patch.dict(os.environ, variables):
            runtime.load_as_plugin()
            yield
    finally:
        runtime.load_as_plugin()


def stock():
    return settings(VLLM_OVERLAY="0")
