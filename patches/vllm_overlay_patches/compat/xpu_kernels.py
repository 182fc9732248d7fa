"""Tells how the installed vllm-xpu-kernels handles draft tokens. For compiled code, the version decides."""

import functools
import importlib.metadata
import sys

from packaging.version import InvalidVersion, Version

from vllm_overlay import Target
from vllm_overlay.versions import parse_release, vllm_version
from vllm_overlay_patches.compat.code import mentions

OP_BODY = "_gdn_attention_core_xpu_impl"
_FIRST_WITH_DRAFTS = (0, 1, 9)
RAN_FALLBACK = "_vllm_overlay_ran_fallback"
"""This attribute is set on a layer whose draft tokens the fallback handles."""


def is_given_drafts() -> bool:
    """Tells whether vLLM's op passes speculative rows to the kernel, as 0.23 and Intel's 0.21 do."""
    body = getattr(sys.modules.get("vllm._xpu_ops"), OP_BODY, None)
    return body is not None and mentions(body, "num_accepted_tokens")


def is_intels_backport() -> bool:
    """Intel's builds add speculative decoding to a kernel whose version is from before it."""
    is_early = (parse_release(vllm_version()) or (0, 23)) < (0, 23)
    return is_early and is_given_drafts() and _installed() < _FIRST_WITH_DRAFTS


def llm_scaler_layers_in(target: Target) -> list[str]:
    """Names the module's GDN layers whose `forward_xpu` refuses drafts, as in Intel's llm-scaler 0.14."""

    def refuses_drafts(layer: type) -> bool:
        if not (forward := vars(layer).get("forward_xpu")) or layer.__module__ != target.module.__name__:
            return False
        looks_for_drafts = mentions(forward, "gdn_attention") and mentions(forward, "spec_sequence_masks")
        return looks_for_drafts and not mentions(forward, "num_accepted_tokens")

    layers = filter(target.has, ("Qwen3NextGatedDeltaNet", "Qwen3_5GatedDeltaNet"))
    return [name for name in layers if refuses_drafts(target.get(name))]


def refuses_ragged_drafts() -> bool:
    return _older_than((0, 1, 16), pinned_from_vllm=(0, 31))


@functools.cache  # asked in each step
def keeps_a_window_in_each_slot() -> bool:
    """vLLM's other kernels and the fallback keep one longer convolution window in the first slot instead."""
    return is_given_drafts() and _older_than((0, 1, 14), pinned_from_vllm=(0, 29))


def _older_than(kernels: tuple[int, ...], pinned_from_vllm: tuple[int, ...]) -> bool:
    if (installed := _installed()) >= _FIRST_WITH_DRAFTS:  # a build from source may have no true version
        return installed < kernels
    return (parse_release(vllm_version()) or pinned_from_vllm) < pinned_from_vllm


def _installed() -> tuple[int, ...]:
    try:
        return tuple(Version(importlib.metadata.version("vllm_xpu_kernels")).release)
    except (importlib.metadata.PackageNotFoundError, InvalidVersion):
        return ()
