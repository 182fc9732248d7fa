"""Takes over every batch with drafts, since some kernel versions lay out the conv state differently."""

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.gdn import xpu_op


def take_over_drafts(target: Target) -> None:
    probes.xpu_kernel_refuses_ragged_drafts.require(target)
    xpu_op.join(target, xpu_op.fall_back)
