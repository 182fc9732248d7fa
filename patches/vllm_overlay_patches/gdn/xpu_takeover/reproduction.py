"""Gives the real layer's XPU entry drafts of unequal length, beside a prefill."""

from vllm_overlay import Case, Fault
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.fakes import TORCH_FOR_SYCL, require, xpu
from vllm_overlay_patches.gdn.xpu_drafts.reproduction import RAGGED_DRAFTS, one_prefill, play
from vllm_overlay_patches.gdn.xpu_takeover.declaration import PATCH


def _play_ragged_drafts() -> None:
    xpu.install()
    require("num_spec_decodes" in source_of("vllm._xpu_ops"), "XPU kernel that takes drafts")
    try:
        play(RAGGED_DRAFTS)
    except RuntimeError as error:
        if str(error) == xpu.MISREAD or any(refusal in str(error) for refusal in PATCH.symptoms):
            raise Fault(f"the step raises RuntimeError: {error}") from error
        raise


CASES = [Case("ragged drafts beside a prefill", _play_ragged_drafts, TORCH_FOR_SYCL, one_prefill)]
