"""What the installed vllm-xpu-kernels does with drafts. It is compiled, so only its version can tell."""

import functools
import importlib.metadata

from packaging.version import InvalidVersion, Version

from vllm_overlay.versions import parse_release, vllm_version

_FIRST_WITH_DRAFTS = (0, 1, 9)
RAN_FALLBACK = "_vllm_overlay_ran_fallback"
"""Set on a layer whose drafts the fallback handles."""


def refuses_ragged_drafts() -> bool:
    return _older_than((0, 1, 16), pinned_from_vllm=(0, 31))


@functools.cache  # asked in each step
def keeps_a_window_in_each_slot() -> bool:
    """Where vLLM's other kernels and the fallback keep one longer convolution window, in the first slot."""
    is_given_drafts = (parse_release(vllm_version()) or (0, 23)) >= (0, 23)
    return is_given_drafts and _older_than((0, 1, 14), pinned_from_vllm=(0, 29))


def _older_than(kernels: tuple[int, ...], pinned_from_vllm: tuple[int, ...]) -> bool:
    try:
        installed = Version(importlib.metadata.version("vllm_xpu_kernels")).release
    except (importlib.metadata.PackageNotFoundError, InvalidVersion):
        installed = ()
    if installed >= _FIRST_WITH_DRAFTS:  # a build from source may have no true version
        return bool(installed < kernels)
    return (parse_release(vllm_version()) or pinned_from_vllm) < pinned_from_vllm
