"""Has all of a request's drafts accepted, then gives it none, through the real builder and CUDA path."""

import importlib.util

from vllm_overlay import Case, Fault
from vllm_overlay_patches.stand_ins import INTERPRETER
from vllm_overlay_patches.stand_ins.gdn import Rig, Row


def _a_step_without_drafts() -> None:
    if not importlib.util.find_spec("triton"):
        return
    rig = Rig(value_size=16)
    qkvz, ba = rig.random_projections(4)
    before = rig.pages.clone()
    for token in range(4):
        expected = rig.triton_core(
            [Row(0, 1, context=9 + token)], qkvz[token : token + 1], ba[token : token + 1]
        )
    rig.pages.copy_(before)
    rig.triton_core([Row(0, 3, context=9, drafts=2)], qkvz[:3], ba[:3])
    got = rig.triton_core([Row(0, 1, context=12, drafts=0, accepted=3)], qkvz[3:], ba[3:])
    if not (error := float((got - expected).abs().max())) < 1e-4:
        raise Fault(f"its output, up to {float(expected.abs().max()):.2g} in size, is wrong by {error:.2g}")


CASES = [Case("no drafts after three accepted tokens", _a_step_without_drafts, INTERPRETER)]
