"""Loads black images of two pixels with vLLM's real loader."""

from functools import partial

from PIL import ExifTags, Image

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import media


def _is_seen(size: tuple[int, int], shade: int, **options: object) -> None:
    loaded = media.vllms("ImageMediaIO")().load_bytes(media.saved(Image.new("RGB", (2, 1)), "PNG", **options))
    image = getattr(loaded, "media", loaded)
    if (seen := (image.size, image.getpixel((0, 0)))) != (size, (shade,) * 3):
        raise Fault(f"the model sees {seen}, and a viewer shows {size, (shade,) * 3}")


_TURNED = Image.Exif()
_TURNED[ExifTags.Base.Orientation] = 6

CASES = Cases(control=partial(_is_seen, (2, 1), 0))
CASES.add("an EXIF tag turns it", _is_seen, (1, 2), 0, exif=_TURNED, fails_on="0.18-0.23")
CASES.add("a colour is transparent", _is_seen, (2, 1), 255, transparency=(0, 0, 0))
