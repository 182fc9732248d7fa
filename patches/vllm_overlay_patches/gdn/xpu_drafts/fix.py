"""In upstream vLLM, runs draft tokens that the XPU op cannot, or explains why its kernel refuses them."""

from vllm_overlay import Proceed, Target
from vllm_overlay.settings import ENABLE
from vllm_overlay_patches.compat import xpu_kernels
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.gdn import xpu_op
from vllm_overlay_patches.gdn.xpu_drafts import padding
from vllm_overlay_patches.gdn.xpu_takeover.declaration import PATCH as TAKEOVER


def serve_drafts(target: Target) -> None:
    if probes.xpu_op_has_no_drafts.is_faulty(target):
        xpu_op.join(target, xpu_op.fall_back)
    elif xpu_kernels.is_intels_backport():
        xpu_op.join(target, padding.with_whole_drafts)
    else:
        probes.xpu_kernel_refuses_ragged_drafts.require(target)
        xpu_op.join(target, _naming_the_switch)


def _naming_the_switch(proceed: Proceed[None]) -> None:
    try:
        proceed()
    except RuntimeError as error:
        if not any(refusal in str(error) for refusal in TAKEOVER.symptoms):
            raise
        raise RuntimeError(
            "The XPU's GDN kernel refuses drafts of unequal length, or beside other requests. "
            f"Set {ENABLE}={TAKEOVER.name} to run drafts in torch. The kernel said: {error}"
        ) from error
