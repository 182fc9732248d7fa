"""Reads an image's header before vLLM decodes it."""

import io
import math

from PIL import Image

from vllm_overlay import Target
from vllm_overlay_patches.common import limits, refusals
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.security.media_limits import budget

_POSTSCRIPT = (b"%!PS", b"\xc5\xd0\xd3\xc6")
_BYTES_A_PIXEL = 4
_IS_A_PROGRAM = (
    "The image is {}, which can hold a PostScript program and is not read here; send a PNG or a JPEG."
)


def check_images(target: Target) -> None:
    probes.loads_media_without_a_budget.require(target)
    target.before("ImageMediaIO.load_bytes", _check, watch=False)


def _check(_: object, data: bytes) -> None:
    if bytes(data[:4]) in _POSTSCRIPT:  # even its header is not safe to parse
        return budget.refuse(_IS_A_PROGRAM.format("EPS"))
    most = limits.in_force()["image_pixels"]
    if Image.MAX_IMAGE_PIXELS is None and math.isfinite(most) and not refusals.are_only_observed():
        Image.MAX_IMAGE_PIXELS = int(most) // 2  # Pillow refuses from twice this
    try:
        with Image.open(io.BytesIO(data)) as image:
            kind, pixels = image.format, image.width * image.height
    except Image.DecompressionBombError as error:
        return budget.refuse(f"{error} Send a smaller image.")
    except Exception:  # vLLM meets the same error, and reports it
        return
    if Image.MAX_IMAGE_PIXELS is None and pixels > most:
        return budget.refuse(f"The image {limits.too_large('image_pixels', pixels, most)}.")
    if kind == "IPTC":  # Pillow opens whatever it holds
        return budget.refuse(_IS_A_PROGRAM.format(kind))
    budget.current().charge("decoded_bytes", pixels * _BYTES_A_PIXEL)
