"""The limits that `VLLM_OVERLAY_LIMITS` sets, and how a client is told of one."""

import functools
from collections.abc import Mapping

from vllm_overlay.settings import LIMITS, read_limits
from vllm_overlay_patches.common import cgroup

_TABLE = {
    "body_bytes": (256 << 20, "bytes"),
    "values": (8_000_000, "JSON values"),
    "nesting": (128, "levels of nesting or more"),
    "references": (20_000, "uses of $ref"),
    "sequences": (16_384, "sequences (prompts times n)"),
    "inputs": (16_384, "inputs"),
    "messages": (131_072, "messages"),
    "tools": (2048, "tools"),
    "stop": (256, "stop strings"),
    "bad_words": (1024, "bad words"),
    "short_text": (8192, "characters"),
    "free_form": (4 << 20, "characters of JSON"),
    "copied_bytes": (256 << 20, "bytes of parameters over all its sequences"),
    "download_bytes": (256 << 20, "bytes or more to download"),
    # vLLM's video samplers take up to 768 frames by default, which in 4K is 18 GiB.
    "decoded_bytes": (max(2 << 30, min(20 << 30, cgroup.usable_bytes() // 2)), "bytes or more once decoded"),
    "audio_bytes": (2 << 30, "bytes or more of decoded audio"),
    "image_pixels": (178_956_970, "pixels"),
    "frames": (65_536, "frames"),
    "processor_pixels": (4096 * 4096, "pixels or samples"),
    "processor_tiles": (256, "tiles"),
    "processor_number": (65_536, "as its value"),
}
DEFAULTS = {name: default for name, (default, _) in _TABLE.items()}
UNITS = {name: unit for name, (_, unit) in _TABLE.items()}

Limits = Mapping[str, float]


def read() -> Limits:
    return read_limits(DEFAULTS)


in_force = functools.cache(read)


def too_large(limit: str, amount: float, most: float) -> str:
    """Returns the rest of a sentence whose subject is the field."""
    remedy = f"send less, or ask the operator to raise it ({LIMITS}={limit}=...)"
    return f"is too large: {amount:.0f} {UNITS[limit]}, and the limit is {most}; {remedy}"
