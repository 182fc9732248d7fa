"""Sends requests whose errors quote them."""

import sys
from functools import partial
from typing import Any
from unittest import mock

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, web

_LONGEST = 6000


async def _is_told_briefly(http: Any, body: dict[str, object]) -> None:
    status, reply = await web.post(http, "/v1/chat/completions", **body)
    if status == 200:
        raise RuntimeError("the request is served")
    if (length := len(str(reply))) > _LONGEST:
        raise Fault(f"a request of {len(str(body))} characters gets a message of {length}")


def _is_not_searched_whole(length: int) -> None:
    homes = ("serve.exception_handling.utils", "serve.utils.api_utils", "utils")
    clean = web.found_in("sanitize_message", *(f"entrypoints.{each}" for each in homes))
    with mock.patch.object(sys.modules[clean.__module__].re, "sub", return_value="a." * _LONGEST) as search:
        clean("a." * length)
    if search.call_count > 1 and len(search.call_args_list[0].args[2]) > _LONGEST:
        raise Fault("a message of any length is searched for paths, which takes quadratic time")


_UNKNOWN = {"model": "a" * 8000, "messages": [{"role": "user", "content": "Hi"}]}

CASES = Cases(PAGED_MODEL, partial(web.session, _is_told_briefly, {"messages": 1}))
CASES.add("many mistakes", web.session, _is_told_briefly, {"messages": [{}] * 50}, fails_on="0.19-0.29")
CASES.add("a long value", web.session, _is_told_briefly, _UNKNOWN, fails_on="0.19-0.34")
CASES.add(
    "a long path",
    _is_not_searched_whole,
    _LONGEST,
    fails_on="0.26-",
    control=partial(_is_not_searched_whole, 1),
)
