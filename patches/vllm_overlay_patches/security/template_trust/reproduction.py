"""Sends a harmless template to the route that does not ask whether the server trusts one."""

from functools import partial
from typing import Any

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, web


async def _is_not_rendered(http: Any) -> None:
    options = {"chat_template": "{{ raise_exception('my own template') }}"}
    _, reply = await web.post(
        http, "/v1/responses", input="Hi", max_output_tokens=1, chat_template_kwargs=options
    )
    if "my own template" in str(reply):
        raise Fault("the client's template is rendered")


async def _is_trusted(http: Any) -> None:
    options = {"chat_template": "a"}
    await web.is_served(http, messages=[web.GREETING], max_tokens=1, chat_template_kwargs=options)


CASES = Cases(PAGED_MODEL, partial(web.session, _is_trusted, flags=("--trust-request-chat-template",)))
CASES.add("/v1/responses", web.session, _is_not_rendered)
