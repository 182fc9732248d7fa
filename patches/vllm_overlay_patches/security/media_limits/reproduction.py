"""Loads small media with vLLM's real connector, as a request does, with the limits set to a megabyte."""

import asyncio
import importlib
import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from vllm_overlay import Cases, Fault
from vllm_overlay.settings import LIMITS
from vllm_overlay_patches.fakes import media, web

_MEGABYTE = 1 << 20
_SMALL = {
    LIMITS: f"download_bytes={_MEGABYTE}, decoded_bytes={_MEGABYTE}, image_pixels=100000",
    # Those that later releases have of their own.
    "VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB": "1",
    "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB": "1",
    "VLLM_MAX_AUDIO_DECODE_BYTES": str(_MEGABYTE),
    "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES": str(_MEGABYTE),
    "VLLM_MAX_IMAGE_PIXELS": "100000",
    "no_proxy": "127.0.0.1",
}
Loading = Callable[[], Awaitable[object]]


def _connector() -> Any:
    """It decodes every frame. A release that has a budget of its own is given one, as by its chat parser."""
    budget = getattr(importlib.import_module("vllm.multimodal.media.base"), "MediaDecodedBudget", None)
    return media.vllms("MediaConnector")(
        {"video": {"num_frames": -1}}, **{"decoded_budget": budget()} if budget else {}
    )


def _in_a_request(load: Loading) -> None:
    os.environ.update(_SMALL)
    asyncio.run(web.within_a_request(load))


def _is_refused(load: Loading, saying: str) -> None:
    try:
        _in_a_request(load)
    except Exception as error:
        if not re.search("limit|exceed|_MAX_|PostScript|cannot identify", f"{error} {error.__cause__}"):
            raise
    else:
        raise Fault(saying)


async def _ordinary_media() -> None:
    with media.offering(media.picture(64)) as url:
        images = [await _connector().fetch_image_async(url), _connector().fetch_image(url)]
    if [getattr(image, "media", image).size for image in images] != [(64, 64)] * 2:
        raise Fault("an ordinary image is damaged")
    await _frames(2)


async def _many_images() -> None:
    connector, url = _connector(), media.as_url("image/png", media.picture(300))
    await asyncio.gather(*(connector.fetch_image_async(url) for _ in range(5)))


async def _a_download() -> None:
    with media.offering(media.picture(8) + bytes(2 * _MEGABYTE)) as url:
        await _connector().fetch_image_async(url)


async def _frames(count: int) -> None:
    url = media.as_url("video/jpeg", *[media.picture(200, "JPEG")] * count)
    await _connector().fetch_video_async(url)


async def _a_video() -> None:
    await _connector().fetch_video_async(media.as_url("video/avi", media.film(40)))


async def _audio(make: Callable[..., bytes], **shape: Any) -> None:
    await _connector().fetch_audio_async(media.as_url("audio/wav", make(**shape)))


async def _past_pillows_limit() -> None:
    from PIL import Image

    importlib.import_module("vllm.transformers_utils.processors.nemotron_vl")
    if Image.MAX_IMAGE_PIXELS is not None:
        raise ValueError("Pillow's limit stands")
    await _connector().fetch_image_async(media.as_url("image/png", media.picture(400)))


def _postscript() -> None:
    """It draws nothing, and Ghostscript is never started."""

    def ghostscript(*_: object, **__: object) -> None:
        raise Fault("the client's file is handed to Ghostscript")

    async def load() -> None:
        image = await _connector().fetch_image_async(media.as_url("image/png", program))
        getattr(image, "media", image).load()

    vars(importlib.import_module("PIL.EpsImagePlugin"))["Ghostscript"] = ghostscript
    program = b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n%%EndComments\n%%EOF\n"
    _is_refused(load, "it is served")


def _with_audio(releases: str) -> str:
    return releases if media.HAS_AUDIO else ""


_DECODED = "over a megabyte is decoded"

CASES = Cases(control=partial(_in_a_request, _ordinary_media))
CASES.add("an EPS file", _postscript, fails_on="0.19-0.31")
CASES.add("many images", _is_refused, _many_images, _DECODED)
CASES.add("a large download", _is_refused, _a_download, "it is fetched whole", fails_on="0.19-0.28")
CASES.add("a video of many JPEG frames", _is_refused, partial(_frames, 12), _DECODED)
CASES.add("every frame of a video", _is_refused, _a_video, _DECODED)
CASES.add(
    "Nemotron has switched Pillow's limit off",
    _is_refused,
    _past_pillows_limit,
    "it stays off",
    fails_on="0.19-0.24",
)
for name, load in {
    "long compressed silence": partial(_audio, media.silence, seconds=40),
    "the same in a container": partial(_audio, media.silence_in_a_container, seconds=40),
    "a forged sample rate": partial(_audio, media.silence, seconds=1, rate=600_000),
}.items():
    CASES.add(name, _is_refused, load, _DECODED, fails_on=_with_audio("0.19-0.27"))
CASES.add(
    "a large audio file",
    _is_refused,
    partial(_audio, media.silence, seconds=1, padding=2 * _MEGABYTE),
    "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB is passed over",
    fails_on=_with_audio("0.19-0.28"),
)
