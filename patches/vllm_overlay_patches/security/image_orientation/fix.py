import contextlib
from typing import Any

from PIL import ExifTags, ImageOps

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes


def show_as_a_viewer(target: Target) -> None:
    probes.takes_rgb_images_as_they_are.require(target)
    target.around("ImageMediaIO._convert_image_mode", _as_shown, watch=False)


def _as_shown(proceed: Proceed[object], loader: Any, image: Any) -> object:
    image = getattr(image, "media", image)
    with contextlib.suppress(Exception):  # a viewer passes over a damaged tag too
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
    if loader.image_mode == "RGB" and image.has_transparency_data:
        image = image.convert("RGBA")  # the one mode that vLLM lays over a background
    return proceed(image=image)
