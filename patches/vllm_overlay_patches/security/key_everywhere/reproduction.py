"""Asks a server that has an API key for an answer on /invocations."""

from functools import partial
from typing import Any

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, web

_KEY = ("--api-key", "sesame")


async def _serves_probes_and_the_key(http: Any) -> None:
    if (status := (await http.get("/health")).status_code) != 200:
        raise Fault(f"/health answers {status}")
    http.headers["authorization"] = "Bearer sesame"
    await web.is_served(http, "/invocations")


async def _needs_the_key(http: Any) -> None:
    status, _ = await web.post(http, "/invocations", messages=[web.GREETING], max_tokens=1)
    if status != 401:
        raise Fault(f"with no key, /invocations answers {status}")


CASES = Cases(PAGED_MODEL, partial(web.session, _serves_probes_and_the_key, flags=_KEY))
CASES.add("/invocations", web.session, _needs_the_key, flags=_KEY)
