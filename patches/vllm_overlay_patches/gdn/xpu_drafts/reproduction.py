"""Drafts, rejects and continues through the real layer's XPU entry and the real metadata builder."""

import traceback
from functools import partial

from vllm_overlay import Case, Fault
from vllm_overlay_patches.gdn.xpu_takeover.declaration import PATCH as TAKEOVER
from vllm_overlay_patches.stand_ins import TORCH_FOR_SYCL
from vllm_overlay_patches.stand_ins.drafting import Turn, largest_error
from vllm_overlay_patches.stand_ins.gdn import Rig, layer_class

_PREFILLS = [Turn(0, 5), Turn(1, 4)]
_FULL_DRAFTS = [[Turn(0, 5)], [Turn(0, 3, kept=2)], [Turn(0, 3, kept=3)], [Turn(0, 3, kept=1)]]
RAGGED_DRAFTS = [
    [Turn(0, 5)],
    [Turn(1, 4)],
    [Turn(0, 3, kept=3), Turn(1, 2, kept=2)],
    [Turn(2, 6), Turn(0, 2, kept=1), Turn(1, 3, kept=2)],
]


def play(steps: list[list[Turn]], interleaved: bool = False) -> None:
    if not hasattr(layer_class(), "forward_xpu"):
        return
    error = largest_error(Rig(on_xpu=True, interleaved=interleaved), steps)
    if error > 1e-4:
        raise Fault(f"the outputs differ by {error:.2g} from one pass over the accepted tokens")


def _expect_to_be_served(steps: list[list[Turn]], interleaved: bool = False) -> None:
    try:
        play(steps, interleaved)
    except (AssertionError, RuntimeError) as error:
        said = str(error) or traceback.extract_tb(error.__traceback__)[-1].line or ""
        if "spec_sequence_masks" in said or "must be contiguous" in said:
            raise Fault(f"the step raises {type(error).__name__}: {said}") from error
        if TAKEOVER.name in said:
            return
        if any(refusal in said for refusal in TAKEOVER.symptoms):
            raise Fault(f"the kernel's refusal names no way out: {said}") from error
        raise


CASES = [
    Case("two prefills, with drafts configured", partial(_expect_to_be_served, [_PREFILLS]), TORCH_FOR_SYCL),
    Case("drafts, Qwen3.5 layout", partial(_expect_to_be_served, _FULL_DRAFTS), TORCH_FOR_SYCL),
    Case("drafts, Qwen3-Next layout", partial(_expect_to_be_served, _FULL_DRAFTS, True), TORCH_FOR_SYCL),
    Case("ragged drafts beside a prefill", partial(_expect_to_be_served, RAGGED_DRAFTS), TORCH_FOR_SYCL),
]
