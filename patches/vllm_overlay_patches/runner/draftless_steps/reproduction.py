"""Has a Mamba2 hybrid accept all of a request's drafts, and then gives it none."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import DRAFT, Engine, text


def _drafts_and_then(later_drafts: list[int]) -> None:
    engine = Engine("mamba2", "V1", "ngram")
    reply = engine.add(text(5), tokens=6, only=DRAFT)
    engine.step()
    engine.ngram_drafts = later_drafts
    engine.require_right(reply)


CASES = Cases(FAKE_GPU, control=partial(_drafts_and_then, [DRAFT, DRAFT]))
CASES.add("no drafts after three accepted tokens", _drafts_and_then, [])
