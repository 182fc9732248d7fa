"""Takes even the batches that the kernel would accept: some versions keep the window differently."""

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat import xpu_kernels
from vllm_overlay_patches.gdn import xpu_op


def take_over_drafts(target: Target) -> None:
    if not xpu_op.passes_drafts_to_the_kernel(target):
        raise NotNeeded("gdn-xpu-drafts serves all drafts on this release")
    if not xpu_kernels.refuses_ragged_drafts():
        raise NotNeeded("the XPU kernel takes every batch of drafts")
    xpu_op.join(target, "fall back", xpu_op.fall_back)
