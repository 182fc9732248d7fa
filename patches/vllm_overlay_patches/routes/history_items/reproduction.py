"""Sends /v1/responses the items that OpenAI's SDK keeps of an earlier turn."""

from functools import partial
from typing import Any

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, web

_QUESTION = {"role": "user", "content": "Hi"}


def _answer(*parts: dict[str, object]) -> dict[str, object]:
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": parts}


def _text(text: str) -> dict[str, object]:
    return {"type": "output_text", "text": text, "annotations": []}


async def _after(http: Any, item: object) -> tuple[int, Any]:
    return await web.post(http, "/v1/responses", input=[_QUESTION, item, _QUESTION], max_output_tokens=1)


async def _reads_as(http: Any, item: object, text: str) -> None:
    (status, reply), (_, plain) = await _after(http, item), await _after(http, _answer(_text(text)))
    if status != 200:
        raise Fault(f"it gets {status or 'its connection closed'}: {reply!s:.200}")
    if (read := reply["usage"]["input_tokens"]) != (sent := plain["usage"]["input_tokens"]):
        raise Fault(f"the model is given {read} tokens of {sent}")


async def _is_named(http: Any, item: dict[str, object]) -> None:
    status, reply = await _after(http, item)
    if status != 400 or str(item["type"]) not in str(reply):
        raise Fault(f"the error does not name the item: {reply!s:.200}")


async def _streams_with_a_schema(http: Any) -> None:
    form = {"type": "json_schema", "name": "a", "schema": {"type": "object"}}
    _, reply = await web.post(
        http, "/v1/responses", input="Hi", text={"format": form}, stream=True, max_output_tokens=1
    )
    if "event: response.created" not in str(reply):
        raise Fault(f"the stream does not begin: {reply!s:.200}")


CASES = Cases(PAGED_MODEL, partial(web.session, _reads_as, _answer(_text("Yes")), "Yes"))
CASES.add("a refusal", web.session, _reads_as, _answer({"type": "refusal", "refusal": "No"}), "No")
CASES.add("an answer in two parts", web.session, _reads_as, _answer(_text("Yes"), _text("No")), "Yes\nNo")
CASES.add(
    "a reference to an item",
    web.session,
    _is_named,
    {"type": "item_reference", "id": "msg_1"},
    fails_on="0.19-0.29",
)
CASES.add("a stream has a schema", web.session, _streams_with_a_schema, fails_on="0.19")
