"""Measures the fields of a request body. Each route has some of them, and they mean the same on all."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from vllm_overlay_patches.common.limits import Limits

_COUNTED = {
    **dict.fromkeys(("tools", "functions"), "tools"),
    **dict.fromkeys(("stop", "stop_sequences"), "stop"),
    "bad_words": "bad_words",
    "system": "messages",
}
_INPUTS = {"input", "inputs", "texts", "images", "documents", "queries", "items"}
_INPUTS |= {"text_1", "text_2", "data_1", "data_2"}
_SHORT = {"stop", "stop_sequences", "bad_words", "cache_salt", "request_id", "user", "model", "session_id"}
_FREE_FORM = {"vllm_xargs", "extra_args", "kv_transfer_params", "ec_transfer_params", "metadata"}
_FREE_FORM |= {"chat_template", "chat_template_kwargs", "mm_processor_kwargs", "media_io_kwargs"}
_SENT_WITH_EACH = ["vllm_xargs", "extra_args", "kv_transfer_params", "structured_outputs", "response_format"]
_SENT_WITH_EACH += ["logit_bias", "allowed_token_ids", "stop_token_ids", "stop", "bad_words"]
_FEW_SEQUENCES = 8


class Size(NamedTuple):
    field: str
    limit: str
    amount: int


def unparsed(size: int, body: bytes | bytearray, limits: Limits) -> Iterator[Size]:
    """Parsing takes seconds and gigabytes for some bodies, so their values are counted first."""
    yield Size("body", "body_bytes", size)
    if len(body) > limits["values"] and (values := _values_in(body)) > limits["values"]:
        # Those within strings are text. A string is a value too, so too many of them need no closer look.
        plain = bytes(body).replace(b"\\\\", b"").replace(b'\\"', b"")
        if plain.count(b'"') // 4 <= limits["values"]:
            values = _values_in(b"".join(plain.split(b'"')[::2]))
        yield Size("body", "values", values)


def _values_in(text: bytes | bytearray) -> int:
    return sum(map(text.count, (b",", b"[", b"{")))


def parsed(document: object, body: bytes | bytearray, limits: Limits) -> Iterator[Size]:
    if not isinstance(document, dict):
        return
    if body.count(b"{") + body.count(b"[") > min(limits["nesting"], limits["references"]):
        for field, value in document.items():
            yield from _structure(field[:100], value, limits)
    yield from _fields(document, _prompts(document))
    if isinstance(parameters := document.get("sampling_params"), dict):
        yield from _fields(parameters, ("sampling_params", 1))


def _structure(field: str, value: object, limits: Limits) -> Iterator[Size]:
    level: list[Any] = [[value]]
    depth = references = 0
    while level and depth <= limits["nesting"]:
        parts = (each.values() if isinstance(each, dict) else each for each in level)
        # Lists of token ids are long, and are passed over in one call.
        holders = (part for part in parts if not {dict, list}.isdisjoint(map(type, part)))
        level = [each for part in holders for each in part if isinstance(each, dict | list)]
        references += sum(isinstance(each, dict) and "$ref" in each for each in level)
        depth += bool(level)
    yield Size(field, "nesting", depth)
    yield Size(field, "references", references)


def _prompts(document: dict[str, Any]) -> tuple[str, int]:
    """Returns the field that has the most prompts, and the number of prompts."""
    counts = {name: _batch(document.get(name), int) for name in ("prompt", "prompt_embeds")}
    counts["messages"] = _batch(document.get("messages"), dict)
    return max(counts, key=counts.__getitem__), max(1, sum(count for count in counts.values() if count > 1))


def _batch(value: object, kind_of_part: type) -> int:
    """A list of token ids, or of messages, is one prompt."""
    return len(value) if isinstance(value, list) and value and not isinstance(value[0], kind_of_part) else 1


def _fields(document: dict[str, Any], prompts: tuple[str, int]) -> Iterator[Size]:
    for field, value in document.items():
        if isinstance(value, list):
            yield from _lists(field, value)
        if field in _SHORT:
            texts = value if isinstance(value, list) else [value]
            yield Size(
                field, "short_text", max((len(each) for each in texts if isinstance(each, str)), default=0)
            )
        elif field in _FREE_FORM:
            yield Size(field, "free_form", _length(value))
    samples = _whole_number(document.get("n"))
    field, sequences = "n" if samples > prompts[1] else prompts[0], samples * prompts[1]
    yield Size(field, "sequences", sequences)
    if sequences > _FEW_SEQUENCES:
        lengths = {name: _length(document.get(name)) for name in _SENT_WITH_EACH}
        yield Size(max(lengths, key=lengths.__getitem__), "copied_bytes", sequences * sum(lengths.values()))


def _lists(field: str, entries: list[Any]) -> Iterator[Size]:
    if field in _COUNTED:
        yield Size(field, _COUNTED[field], len(entries))
    elif field == "messages":
        yield Size(field, "messages", sum(len(each) if isinstance(each, list) else 1 for each in entries))
    elif field in _INPUTS and entries:
        is_history = field == "input" and isinstance(entries[0], dict)
        yield Size(field, "messages" if is_history else "inputs", _batch(entries, int))


def _length(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False)) if value else 0


def _whole_number(value: Any) -> int:
    """vLLM also takes 2.0 and "2"."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return max(1, int(float(value)))
    return 1
