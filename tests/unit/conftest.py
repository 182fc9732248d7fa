"""These tests patch toy modules, or nothing. They need no vLLM."""

import functools
import inspect
import os
import sys

import pytest

import vllm_overlay_watcher as watcher
from tests.support.packages import write_modules
from tests.support.zygotes import run_in_fork
from vllm_overlay import discovery


def pytest_configure():
    for name in [name for name in os.environ if "VLLM_OVERLAY" in name]:
        del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.get_closest_marker("activated"):
        return None
    folder = pyfuncitem.config._tmp_path_factory.mktemp("trigger")
    write_modules(folder, vllm='__version__ = "0.26.0"')
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    if failure := run_in_fork(functools.partial(_activated, folder, pyfuncitem.obj), arguments):
        pytest.fail(failure, pytrace=False)
    return True


def _activated(folder, test, **arguments):
    sys.path.insert(0, str(folder))
    found = discovery.entry_points  # a build may have left the built-in patches' metadata on the path
    discovery.entry_points = lambda group: [each for each in found(group=group) if each.name != "builtin"]
    watcher.install("pth")
    test(**arguments)
