"""The planner's other tests are in tests/unit. This one needs an install that has vLLM and torch."""

import sys

import pytest

from tests.support.installs import run


@pytest.mark.releases("0.20")  # any one will do
def test_planning_imports_neither_vllm_nor_torch():
    script = (
        "import sys; from vllm_overlay_patches.kv_cache.planning import checker, packing;"
        "print(sorted({'vllm', 'torch'} & set(sys.modules)))"
    )
    assert run(sys.executable, "-c", script).stdout.strip() == "[]"
