"""Runs the reproductions that users run, and pins which cases fail on each stock release."""

import contextlib
import json
import platform
import sys

import pytest

from tests.support import BIN, RELEASE
from tests.support.installs import run
from tests.support.logs import names
from vllm_overlay.discovery import discover

PATCHES = discover().patches
ALL = object()
# Every case that is not listed here must fail on stock.
CLEAN_ON_STOCK = {
    ("grammar-termination", "0.35.0"): ALL,
    **{(f"grammar-{name}", "0.35.0"): ALL for name in ("backends", "drafts", "extra-eos", "outlines")},
    **{("stale-stop-ids", release): ALL for release in ("0.19.0", "0.20.1", "0.26.0")},
    **{("request-containment", release): {"compiling a grammar raises"} for release in ("0.26.0", "0.35.0")},
    # Only 0.20.1 holds xgrammar back to a version that cuts patterns short.
    **{("request-checks", release): {"a pattern with a null character"} for release in ("0.19.0", "0.26.0")},
    ("request-checks", "0.35.0"): {
        "a pattern with a null character",
        "a negative token id",
        "min_tokens with a stop id of no token",
        "min_tokens beyond the context",
        "a blank bad word",
        "an integer of 70 bits",
        "a malformed structural tag",
    },
    ("gdn-draftless-state", "0.35.0"): ALL,
    ("gdn-gate-order", "0.35.0"): ALL,
    **{("gdn-xpu-drafts", release): ALL for release in ("0.19.0", "0.35.0")},
    ("gdn-xpu-drafts", "0.26.0"): {
        "two prefills, with drafts configured",
        "drafts, Qwen3.5 layout",
        "drafts, Qwen3-Next layout",
    },
    **{("gdn-xpu-takeover", release): ALL for release in ("0.19.0", "0.20.1", "0.35.0")},
    **{("kv-capacity", release): ALL for release in ("0.19.0", "0.20.1", "0.26.0")},
    ("kv-draft-blocks", "0.35.0"): ALL,
    ("kv-page-size", "0.19.0"): {"a window left out of fp8", "a pipeline stage with no attention"},
    ("kv-page-size", "0.26.0"): {"a wider drafter", "latent attention with a drafter"},
    ("kv-page-size", "0.35.0"): {
        "a wider drafter",
        "a narrow drafter on FlashInfer",
        "a window left out of fp8",
    },
    **{("kv-prefix-state", release): {"blocks of two sizes"} for release in ("0.20.1", "0.26.0")},
    ("kv-prefix-state", "0.35.0"): ALL,
    ("lazy-warmups", "0.19.0"): ALL,
    ("lazy-warmups", "0.20.1"): {
        "kernel warmup",
        "FlashInfer autotuning",
        "fusing shared experts",
        "router GEMM warmup",
    },
    ("lazy-warmups", "0.26.0"): {"FlashInfer autotuning", "fusing shared experts"},
    ("lazy-warmups", "0.35.0"): {"router GEMM warmup"},
    ("triton-cache", "0.35.0"): {"empty group file", "missing binary"},
    ("triton-crash", "0.35.0"): {"inline assembly that LLVM rejects"},
    **{("triton-source", release): ALL for release in ("0.19.0", "0.20.1", "0.35.0")},
    ("sampler-limits", "0.19.0"): {"max_tokens, V2 runner"},
    ("sampler-limits", "0.20.1"): {"max_tokens, V2 runner"},
    ("sampler-limits", "0.35.0"): {"bad_words by count, V2 runner", "bad_words by length, V2 runner"},
}
EXPLAINED_OTHERWISE = {
    ("gdn-xpu-drafts", "0.26.0"): ["gdn-xpu-takeover"],  # here the first only names the second
    ("grammar-streaming", "0.35.0"): [],  # the wrong answer is silent
    ("kv-capacity", "0.35.0"): [],  # its symptom is the overlay's own hint
}


@pytest.fixture(scope="module")
def proofs():
    report = json.loads(run(BIN / "vllm-overlay", "verify", "--json").stdout)
    assert report["vllm"] == RELEASE
    return {proof["name"]: proof for proof in report["patches"]}


@pytest.mark.parametrize("name", PATCHES)
def test_the_fault_shows_on_stock_and_not_when_patched(proofs, name):
    proof = proofs[name]
    cases = {each["case"] for each in proof["stock"]}
    clean = CLEAN_ON_STOCK.get((name, RELEASE), set())
    faulty = {each["case"] for each in proof["stock"] if each["outcome"] == "fault"}
    assert faulty == (set() if clean is ALL else cases - clean)
    assert {each["outcome"] for each in proof["patched"]} == {"clean"}


@pytest.mark.parametrize("name", PATCHES)
def test_the_declared_releases_are_the_affected_ones(proofs, name):
    spared_by_python = name == "triton-source" and platform.python_version() != "3.10.9"
    affected = PATCHES[name].affects(RELEASE) and not spared_by_python
    assert proofs[name]["result"] == ("fixed" if affected else "not affected")


@pytest.mark.parametrize("name", [name for name, patch in PATCHES.items() if patch.symptoms])
def test_explain_knows_the_log_of_a_reproduction(proofs, name):
    logs = [each["log"] for each in proofs[name]["stock"] if each["outcome"] == "fault"]
    found = names("".join(logs))
    if (name, RELEASE) in EXPLAINED_OTHERWISE:
        assert found == EXPLAINED_OTHERWISE[name, RELEASE]
    else:
        assert (name in found) == (proofs[name]["result"] == "fixed")


@pytest.mark.before_vllm
def test_serving_imports_no_stand_in_and_no_reproduction():
    for patch in PATCHES.values():
        for hook in patch.hooks:
            with contextlib.suppress(ImportError):  # absent from this release, or in need of a device
                __import__(hook.module)
    ours = [name for name in sys.modules if name.startswith("vllm_overlay_patches")]
    assert any(name.endswith(".fix") for name in ours)
    assert not [name for name in ours if "stand_ins" in name or "reproduction" in name]
