import ast
import importlib
import inspect
import sys
from pathlib import Path

import pytest

from tests.support.packages import write_modules

pytestmark = pytest.mark.with_pretend_cuda
CUTS_SOURCE_SHORT = pytest.mark.releases("0.26")
KERNELS = """
import triton
import triton.language as tl

@triton.heuristics({"A": lambda args: abs(args["n"]), "B": lambda args: 2})
# a comment that says def
@triton.heuristics(
    {
        "C": lambda args: len("def ("),
        "D": lambda args: 4,
    }
)
@triton.jit(do_not_specialize=["n"])
def decorated(out, n, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr, D: tl.constexpr):
    tl.store(out, n + A + B + C + D)
    # a last comment

def after():
    @triton.heuristics({"A": lambda args: abs(1), "B": lambda args: 2})
    @triton.jit
    def nested(out, A: tl.constexpr, B: tl.constexpr):
        tl.store(out, A + B)
    return nested
"""


def load_kernels(folder):
    write_modules(folder, sample_kernels=KERNELS)
    sys.path.insert(0, str(folder))
    return importlib.import_module("sample_kernels")


def innermost(kernel):
    return kernel if hasattr(kernel, "raw_src") else innermost(kernel.fn)


@pytest.mark.releases("-0.26")
def test_the_cache_key_is_that_of_a_clean_python(tmp_path):
    """These releases share a Triton. Two have clean Pythons, where the patch is not applied."""
    kernels = load_kernels(tmp_path)
    keys = [innermost(kernel).cache_key[:16] for kernel in (kernels.decorated, kernels.after())]
    assert keys == ["0407bb0c5a03bbbc", "b1b22ac43edfc19c"]


@CUTS_SOURCE_SHORT
def test_the_interpreter_gets_the_whole_source_too(tmp_path):
    import os

    import torch

    os.environ["TRITON_INTERPRET"] = "1"
    out = torch.zeros(1, dtype=torch.int32)
    load_kernels(tmp_path).decorated[(1,)](out, 10)
    assert out.item() == 10 + 10 + 2 + 5 + 4


@CUTS_SOURCE_SHORT
def test_minimax_kernels_load_whole():
    importlib.import_module("vllm.model_executor.warmup.minimax_m3_msa_warmup")
    cut_by_python = 0
    for name in ("index_topk", "sparse_attn"):
        module = importlib.import_module(f"vllm.models.minimax_m3.common.ops.{name}")
        text = Path(module.__file__).read_text()
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef) and "triton.jit" in ast.unparse(node.decorator_list):
                kernel = innermost(getattr(module, node.name))
                assert kernel.src.startswith(ast.get_source_segment(text, node))
                cut_by_python += "def " not in inspect.getsource(kernel.fn)
    assert cut_by_python == 3  # so the standard module is as it was


@pytest.mark.releases("-0.20, 0.27-")
def test_a_clean_python_is_untouched():
    assert importlib.import_module("triton.runtime.jit").inspect is inspect
