"""A new request takes the first row while the request behind it has just had all its drafts accepted."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import DRAFT, Engine, text


def _a_request_leaves(another_arrives: bool = True) -> None:
    engine = Engine("gdn", "V1", "mtp", enable_prefix_caching=True)
    engine.add(text(2), tokens=2)
    moved = engine.add(text(4, seed=1), tokens=7, only=DRAFT)
    engine.step(2)
    if another_arrives:
        engine.add(text(2, seed=2), tokens=1)
    engine.require_right(moved)


CASES = Cases(FAKE_GPU, control=partial(_a_request_leaves, another_arrives=False))
CASES.add("the counts land before the rows move", _a_request_leaves)
