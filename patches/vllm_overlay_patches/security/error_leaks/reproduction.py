"""Has vLLM's real routes fail, and reads what they tell the client."""

import os
from functools import partial
from typing import Any
from unittest import mock

import vllm
from fastapi.exceptions import RequestValidationError
from PIL import Image

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, web

_CHAT = "/v1/chat/completions"
_NAMES_ITS_ROUTE = hasattr(RequestValidationError([]), "endpoint_file")


async def _keeps_to_itself(http: Any, route: str, about: object, secret: str) -> None:
    """The error plays that of an image library, which the text model never reaches."""
    http._transport.raise_app_exceptions = False  # vLLM answers before it raises
    error = ValueError(f"cannot use {about!r}")
    with mock.patch("vllm.renderers.base.BaseRenderer.render_chat_async", side_effect=error):
        _, reply = await web.post(http, route, messages=[web.GREETING], max_tokens=1)
    if "cannot use" not in str(reply):
        raise Fault(f"the reason is lost: {reply}")
    if secret in str(reply):
        raise Fault(f"the client is told: {reply}")


async def _hides_the_install(http: Any) -> None:
    _, reply = await web.post(http, _CHAT, messages=[web.GREETING], seed="a")
    if os.path.dirname(vllm.__file__) in str(reply):
        raise Fault("the client is told where vLLM is installed")


CASES = Cases(PAGED_MODEL, partial(web.session, _keeps_to_itself, _CHAT, "it", "0x"))
CASES.add("an address in capitals", web.session, _keeps_to_itself, _CHAT, Image.new("RGB", (1, 1)), "0x")
CASES.add(
    "an address on /v1/messages",
    web.session,
    _keeps_to_itself,
    "/v1/messages",
    object(),
    "0x",
    fails_on="0.19-0.23",
)
CASES.add(
    "a malformed request", web.session, _hides_the_install, fails_on="0.19-0.25" if _NAMES_ITS_ROUTE else ""
)
