"""Asks a server that has an API key for its list of models, with no key."""

from functools import partial
from typing import Any

from starlette.datastructures import URL

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, web

_KEY = ("--api-key", "sesame")
_HOST = "localhost/health?"
# Starlette has stopped trusting the header, but an image that was built with vLLM 0.21 has an earlier one.
_TRUSTS_HOST = URL(scope={"path": "/v1", "headers": [(b"host", _HOST.encode())]}).path != "/v1"


async def _gets(http: Any, status: int, **headers: str) -> None:
    if (reply := await http.get("/v1/models", headers=headers)).status_code != status:
        raise Fault(f"with {headers or 'no key'}, /v1/models answers {reply.status_code}")


async def _needs_the_key(http: Any, headers: dict[str, str]) -> None:
    await _gets(http, 401, **headers)
    await _gets(http, 200, authorization="Bearer sesame", **headers)


CASES = Cases(PAGED_MODEL, partial(web.session, _needs_the_key, {}, flags=_KEY))
CASES.add("--root-path is a slash", web.session, _needs_the_key, {}, flags=(*_KEY, "--root-path", "/"))
CASES.add(
    "the Host header holds a path",
    web.session,
    _needs_the_key,
    {"host": _HOST},
    flags=_KEY,
    fails_on="0.19-0.21" if _TRUSTS_HOST else "",
)
