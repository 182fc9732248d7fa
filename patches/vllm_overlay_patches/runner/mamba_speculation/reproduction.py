"""Serves models whose Mamba layers know nothing of drafts, with n-gram speculation."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import DRAFT, Engine, text


def _with_drafts(kind: str, only: int | None = None, drafter: str = "ngram") -> None:
    engine = Engine(kind, "V1", drafter, enforce_eager=True)
    engine.require_right(engine.add(text(5), tokens=7, only=only))


CASES = Cases(FAKE_GPU, control=partial(_with_drafts, "short conv", drafter=""))
CASES.add("rejected drafts in an LFM2's convolution", _with_drafts, "short conv", fails_on="-0.28")
CASES.add(
    "accepted drafts in a Mamba2 without attention", _with_drafts, "pure mamba2", DRAFT, fails_on="-0.33"
)
