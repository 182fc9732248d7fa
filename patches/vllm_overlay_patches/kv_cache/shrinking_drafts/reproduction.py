"""A request's drafts reach into a new block and are rejected, and its next step has none."""

from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import DRAFT, Engine, text


def _rejected_drafts_and_then(later_drafts: list[int]) -> None:
    engine = Engine("gdn", "V1", "ngram", enable_prefix_caching=True, enforce_eager=True)
    reply = engine.add(text(engine.core.scheduler.block_size - 2), tokens=5)
    engine.step()
    engine.ngram_drafts = later_drafts
    with Fault.on(AssertionError):
        engine.require_right(reply)


CASES = Cases(FAKE_GPU, control=partial(_rejected_drafts_and_then, [DRAFT, DRAFT]))
CASES.add("no drafts after some that crossed a block's end", _rejected_drafts_and_then, [])
