import asyncio
import gzip
import io
import os
from unittest import mock

import pytest

from tests.support import RELEASE
from tests.support.switches import stock
from vllm_overlay.settings import LIMITS
from vllm_overlay.versions import among

pytestmark = [pytest.mark.releases("0.19, 0.26"), pytest.mark.with_fakes]
DECODERS = [{}, {"backend": "pyav"}] if among(RELEASE, "0.26") else [{}]


def connector(**video):
    from vllm.multimodal.media import MediaConnector

    return MediaConnector({"video": {"num_frames": -1, **video}})


def test_ordinary_media_decode_as_on_stock():
    import numpy
    import soundfile
    from PIL import Image

    from vllm_overlay_patches.fakes import media

    def decoded():
        images = [connector().fetch_image(media.as_url("image/png", each)) for each in pictures]
        audio = [connector().fetch_audio(media.as_url("audio/wav", each))[0] for each in sounds]
        videos = [
            connector(**each).fetch_video(media.as_url("video/avi", media.film(3))) for each in DECODERS
        ]
        return [numpy.asarray(each).tolist() for each in (*images, *audio, *(video[0] for video in videos))]

    noise = numpy.random.default_rng(0).integers(0, 255, (9, 7, 3), "uint8")
    pictures = [
        media.saved(Image.fromarray(noise), kind) for kind in ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP")
    ]
    soundfile.write(wave := io.BytesIO(), noise.reshape(-1, 3) / 255, 8000, format="WAV")
    sounds = [wave.getvalue(), media.silence_in_a_container(1)]
    with stock():
        expected = decoded()
    assert decoded() == expected


@pytest.mark.parametrize("decoder", DECODERS, ids=str)
def test_a_refusal_names_its_setting(decoder):
    from vllm_overlay_patches.fakes import media

    os.environ[LIMITS] = "decoded_bytes=100kB"
    with pytest.raises(ValueError, match="VLLM_OVERLAY_LIMITS=decoded_bytes"):
        connector(**decoder).fetch_video(media.as_url("video/avi", media.film(3)))
    with pytest.raises(ValueError, match="VLLM_OVERLAY_LIMITS=decoded_bytes"):
        connector().fetch_audio(media.as_url("audio/wav", media.silence_in_a_container(2)))


@pytest.mark.parametrize("method", ["fetch_image", "fetch_image_async"])
def test_a_download_is_counted_once_it_is_decompressed(method):
    from http.server import BaseHTTPRequestHandler

    from vllm_overlay_patches.fakes import media, web

    def as_compressed(handler):
        handler.send_header("Content-Encoding", "gzip")
        end_headers(handler)

    async def fetch():
        if asyncio.iscoroutine(result := getattr(connector(), method)(url)):
            await result

    os.environ.update({LIMITS: "download_bytes=1MB", "no_proxy": "127.0.0.1"})
    end_headers = BaseHTTPRequestHandler.end_headers
    with (
        mock.patch.object(BaseHTTPRequestHandler, "end_headers", as_compressed),
        media.offering(gzip.compress(media.picture(8) + bytes(2_000_000))) as url,
        pytest.raises(ValueError, match="VLLM_OVERLAY_LIMITS=download_bytes"),
    ):
        asyncio.run(web.within_a_request(fetch))


def test_crops_that_sum_to_zero_are_encoded():
    import torch
    from vllm.model_executor.models.deepseek_ocr import DeepseekOCRForCausalLM

    model, crops = mock.Mock(), torch.tensor([[1.0, -1.0]], dtype=torch.bfloat16)
    model.sam_model.side_effect = LookupError
    with stock():
        assert DeepseekOCRForCausalLM._encode_local_features(model, crops, None) is None
    with pytest.raises(LookupError):
        DeepseekOCRForCausalLM._encode_local_features(model, crops, None)
    assert (model.sam_model.call_args.args[0] - crops).abs().sum() < 0.01
