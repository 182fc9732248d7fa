"""A real server with a generated Qwen2-VL, stock and patched."""

import importlib
import subprocess
import sys

import pytest

from tests.live.server import MODEL_NAME, running
from tests.support import PROJECT
from vllm_overlay.settings import LIMITS

pytestmark = pytest.mark.releases("0.19, 0.26")
TEMPLATE = "{% for each in messages %}{{ each.content }}{% endfor %}"
OPTIONS = {
    "dtype": "float32",
    "chat_template": TEMPLATE,
    "limit_mm_per_prompt": {"image": 4, "video": 0},
    "mm_processor_kwargs": {"max_pixels": 112 * 112},
    "skip_mm_profiling": True,
}


def media():
    """Not imported at collection, since every forked test would inherit it."""
    return importlib.import_module("vllm_overlay_patches.fakes.media")


def ask(server, *urls, text="What is this?", **options):
    parts = [
        *({"type": "image_url", "image_url": {"url": url}} for url in urls),
        {"type": "text", "text": text},
    ]
    body = {"model": MODEL_NAME, "temperature": 0, "max_tokens": 4, "return_token_ids": True, **options}
    return server.http.post(
        "/v1/chat/completions", json=body | {"messages": [{"role": "user", "content": parts}]}
    )


def image(colour, side=112):
    from PIL import Image

    return media().saved(Image.new("RGB", (side, side), colour))


def inline(*arguments):
    return media().as_url("image/png", image(*arguments))


def ordinary_answers(server):
    with media().offering(image("blue")) as url:
        found = [ask(server, *urls) for urls in ([inline("red")], [inline("red")], [url, inline("red")], [])]
    return [each.json()["choices"][0]["token_ids"] for each in found]


def is_served_after_a_refusal(server):
    assert ask(server, inline("green"), allowed_token_ids=[10**7]).status_code == 400
    return ask(server, inline("green")).status_code == 200


def test_images_get_the_same_answers_and_bad_ones_a_refusal(servers, tmp_path):
    servers.stop()
    subprocess.run(
        [sys.executable, "-m", "tests.live.recovery.tiny_models", tmp_path], cwd=PROJECT, check=True
    )
    variables = {LIMITS: "decoded_bytes=1MB", "no_proxy": "127.0.0.1"}
    with running(tmp_path / "seer", OPTIONS, False, tmp_path, variables=variables) as server:
        expected = ordinary_answers(server)
        assert not is_served_after_a_refusal(server)
    with running(tmp_path / "seer", OPTIONS, True, tmp_path, variables=variables) as server:
        assert ordinary_answers(server) == expected and expected[0] != expected[2]
        assert is_served_after_a_refusal(server)
        for urls, reason in (
            ([inline("red", 300)] * 3, "decoded_bytes"),
            ([media().as_url("image/png", b"%!PS-Adobe-3.0 EPSF-3.0")], "PostScript"),
        ):
            reply = ask(server, *urls)
            assert reply.status_code == 400 and reason in reply.text
        assert ask(server, *[inline("red", 300)] * 2).status_code == 200
        assert 'outcome="refused",patch="media-limits"} 2.0' in server.http.get("/metrics").text
