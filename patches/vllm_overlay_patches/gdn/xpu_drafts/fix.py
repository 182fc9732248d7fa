"""Upstream vLLM: serves drafts where the XPU op has no way to, and explains the refusals of later kernels."""

from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.settings import ENABLE
from vllm_overlay.target import Function
from vllm_overlay_patches.gdn import xpu_kernels, xpu_op
from vllm_overlay_patches.gdn.xpu_takeover.declaration import PATCH as TAKEOVER


def serve_drafts(target: Target) -> None:
    if not xpu_op.passes_drafts_to_the_kernel(target):
        xpu_op.wrap(target, xpu_op.with_fallback)
    elif xpu_kernels.refuses_ragged_drafts():
        xpu_op.wrap(target, _naming_the_switch)
    else:
        raise NotNeeded("the XPU kernel takes every batch of drafts")


def _naming_the_switch(stock_body: Function) -> Function:
    def body(*args: Any, **kwargs: Any) -> None:
        try:
            stock_body(*args, **kwargs)
        except RuntimeError as error:
            if not any(refusal in str(error) for refusal in TAKEOVER.symptoms):
                raise
            raise RuntimeError(
                "The XPU's GDN kernel refuses drafts of unequal length, or beside other requests. "
                f"Set {ENABLE}={TAKEOVER.name} to run drafts in torch. The kernel said: {error}"
            ) from error

    return body
