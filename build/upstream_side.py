"""One side of the comparison, run among vLLM's tests: `upstream_side.py RESULTS FILE...`.

It imports vLLM once, and forks for each file, so that no file's mocks reach another's tests.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import sys
import time
from typing import Any

import pytest

from vllm_overlay import State, patch_statuses
from vllm_overlay.proof.forking import run_forked

_SECONDS_PER_TEST, _SECONDS_PER_FILE = 180, 1200
_OPTIONS = ["-q", "--tb=short", "--show-capture=no", "--disable-warnings", f"--timeout={_SECONDS_PER_TEST}"]
_PLUGINS = ["-pno:cacheprovider", "-ppytest_asyncio.plugin", "-ppytest_timeout"]
_SLOW_IMPORTS = (
    "vllm.v1.engine.async_llm",
    "vllm.entrypoints.llm",
    "xgrammar",
    "tests.conftest",
    "tests.v1.core.utils",
)


class _Recorder:
    """Writes each result at once, since a test may end the process."""

    def __init__(self, results: str) -> None:
        self._results = results

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        for item in items:
            item.add_marker("skip_global_cleanup")  # it frees a GPU's memory, slowly

    def pytest_runtest_setup(self) -> None:
        importlib.import_module("torch").manual_seed(0)  # some tests fail on one random input in a few dozen

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.passed and report.when != "call":
            return
        crash = getattr(report.longrepr, "reprcrash", report.longrepr)
        failure = None if report.passed else " ".join(f"{report.outcome}: {crash}".split())[:400]
        with open(self._results, "a") as file:
            print(json.dumps([report.nodeid, failure]), file=file)


def _stay_on_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    address = arguments[1] if event in ("socket.connect", "socket.sendto") else None
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost"):
        raise OSError(f"a test tried to reach {address[0]}")


def _play_a_device() -> None:
    """The CPU platform, less its changes to the configuration, such as turning async scheduling off."""
    cpu = importlib.import_module("vllm.platforms.cpu").CpuPlatform
    platform = type("Host", (cpu,), {"check_and_update_config": staticmethod(lambda _: None)})
    vars(importlib.import_module("vllm.platforms"))["_current_platform"] = platform()
    for name, module in sys.modules.copy().items():
        if name.startswith("vllm.") and "PIN_MEMORY" in vars(module):
            vars(module)["PIN_MEMORY"] = False


def _do_slow_things_once() -> None:
    tokenizer = importlib.import_module("transformers").PreTrainedTokenizerFast
    tokenizer.vocab = property(functools.cache(tokenizer.vocab.fget))  # some tests read it for each token
    for name in _SLOW_IMPORTS:
        importlib.import_module(name)
    vars(sys.modules["vllm.model_executor.models.registry"])["_run_in_subprocess"] = lambda call: call()
    pixtral = vars(importlib.import_module("transformers.models.pixtral.modeling_pixtral"))
    for name in ("PixtralRotaryEmbedding", "position_ids_in_meshgrid"):  # older LLaVAs import them, unused
        pixtral.setdefault(name, None)
    configs = sys.modules["vllm.config"]
    for model in ("facebook/opt-125m", "llava-hf/llava-1.5-7b-hf"):
        with contextlib.suppress(Exception):  # the tests that need it report the error
            configs.VllmConfig(model_config=configs.ModelConfig(model=model))


def main(results: str, *files: str) -> None:
    sys.path[0] = os.getcwd()
    sys.addaudithook(_stay_on_loopback)
    _play_a_device()
    _do_slow_things_once()
    if any(each.state is State.APPLIED for each in patch_statuses()) != (os.environ["VLLM_OVERLAY"] == "1"):
        sys.exit("the patches are not as VLLM_OVERLAY asks")
    gc.freeze()
    for file in files:
        began, run = (
            time.monotonic(),
            functools.partial(pytest.main, [*_OPTIONS, *_PLUGINS, file], [_Recorder(results)]),
        )
        ending = run_forked(run, _SECONDS_PER_FILE)
        print(f"## {file}: {ending or 'finished'} after {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
