"""Drafts, rejects and continues through the real layer's XPU entry and the real metadata builder."""

import traceback

from vllm_overlay import Cases, ClearerError, Fault
from vllm_overlay_patches.compat.code import takes
from vllm_overlay_patches.fakes import TORCH_FOR_SYCL, require, xpu
from vllm_overlay_patches.fakes.drafting import Turn, largest_error
from vllm_overlay_patches.fakes.gdn import GdnLayer, layer_class
from vllm_overlay_patches.gdn.xpu_takeover.declaration import PATCH as TAKEOVER

_PREFILLS = [Turn(0, 5), Turn(1, 4)]
_FULL_DRAFTS = [[Turn(0, 5)], [Turn(0, 3, kept=2)], [Turn(0, 3, kept=3)], [Turn(0, 3, kept=1)]]
RAGGED_DRAFTS = [
    [Turn(0, 5)],
    [Turn(1, 4)],
    [Turn(0, 3, kept=3), Turn(1, 2, kept=2)],
    [Turn(2, 6), Turn(0, 2, kept=1), Turn(1, 3, kept=2)],
]


def play(steps: list[list[Turn]], interleaved: bool = False) -> None:
    require(hasattr(layer_class(), "forward_xpu"), "GDN layer for the XPU")
    require(not interleaved or takes(layer_class(), "gqa_interleaved_layout"), "Qwen3-Next layer for a CPU")
    error = largest_error(GdnLayer(on_xpu=True, interleaved=interleaved), steps)
    if error > 1e-4:
        raise Fault(f"the outputs differ by {error:.2g} from one pass over the accepted tokens")


def one_prefill() -> None:
    play([[Turn(0, 5)]])


def _expect_to_be_served(steps: list[list[Turn]], interleaved: bool = False) -> None:
    try:
        play(steps, interleaved)
    except (AssertionError, RuntimeError) as error:
        said = str(error) or traceback.extract_tb(error.__traceback__)[-1].line or ""
        if "spec_sequence_masks" in said or "must be contiguous" in said or said == xpu.MISREAD:
            raise Fault(f"the step raises {type(error).__name__}: {said}") from error
        if TAKEOVER.name in said:
            raise ClearerError(said) from error
        if any(refusal in said for refusal in TAKEOVER.symptoms):
            raise Fault(f"the kernel's refusal names no way out: {said}") from error
        raise


CASES = Cases(TORCH_FOR_SYCL, one_prefill)
CASES.add("two prefills, with drafts configured", _expect_to_be_served, [_PREFILLS], fails_on="0.20-0.22")
CASES.add("drafts, Qwen3.5 layout", _expect_to_be_served, _FULL_DRAFTS, fails_on="0.20-0.22")
CASES.add("drafts, Qwen3-Next layout", _expect_to_be_served, _FULL_DRAFTS, True, fails_on="0.20-0.22")
CASES.add("ragged drafts beside a prefill", _expect_to_be_served, RAGGED_DRAFTS)
