"""Reads a tool call's arguments, in each syntax that a structural tag can ask for."""

import contextlib
import json
import re
from typing import Any

from vllm_overlay_patches.grammar.constraints import validation

_DSML = r'<｜DSML｜ ?parameter name="([^"]*)" string="\w+">(.*?)</｜DSML｜ ?parameter>'  # noqa: RUF001
_PARAMETER_OF_STYLE = {
    "qwen_xml": r"<parameter=([^>]*)>(.*?)</parameter>",
    "minimax_xml": r'<parameter name="([^"]*)">(.*?)</parameter>',
    "deepseek_xml": _DSML,
    "deepseek_v4_1_xml": _DSML,
    "glm_xml": r"<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    "kimi_k3_xml": r'<\|open\|>argument key="([^"]*)" type="\w+"<\|sep\|>(.*?)<\|close\|>argument<\|sep\|>',
}
_GEMMA_STRING_OR_KEY = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([^\s:,{}\[\]<"]+)\s*(?=:)', re.DOTALL)
_BLANKS = re.compile(r"\s*")


class Unreadable(Exception):
    """The text is not in the expected syntax, or that syntax is not known here."""


def read(style: str, text: str, start: int, schema: Any) -> tuple[object, int]:
    """The value that begins at `start`, and the position after it."""
    if style == "json":
        return _read_json(text, start)
    if style == "gemma":
        return _read_gemma(text, start)
    if style not in _PARAMETER_OF_STYLE:
        raise Unreadable
    parameter, values = re.compile(r"\s*" + _PARAMETER_OF_STYLE[style], re.DOTALL), {}
    while found := parameter.match(text, start):
        values[found[1]], start = _value_of(found[1], found[2], schema), found.end()
    return values, start


def _read_json(text: str, start: int) -> tuple[object, int]:
    blanks = _BLANKS.match(text, start)
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, blanks.end() if blanks else start)
    except json.JSONDecodeError:
        raise Unreadable from None


def _read_gemma(text: str, start: int) -> tuple[object, int]:
    """Gemma writes JSON with bare keys, and with a token of its own around each string."""
    end = text.find("<tool_call|>", start)
    end = len(text) if end < 0 else end
    quoted = _GEMMA_STRING_OR_KEY.sub(lambda found: json.dumps(found[2] or found[1]), text[start:end])
    return _read_json(quoted, 0)[0], end


def _value_of(name: str, written: str, root: Any) -> object:
    """XML does not tell the number 7 from the string "7", nor a string from the line breaks around it.

    So the value is the first reading that the parameter's own schema allows, as a tool parser would have it.
    """
    readings: list[object] = [written.removeprefix("\n").removesuffix("\n"), written, written.strip()]
    with contextlib.suppress(ValueError):
        readings.insert(0, json.loads(written, strict=False))
    if not isinstance(root, dict):
        return readings[0]
    if name in root.get("properties", {}):
        checks = ((each, root["properties"][name]) for each in readings)
    else:
        checks = ((each, root.get("additionalProperties", True)) for each in readings)
        if not {"$ref", "anyOf", "oneOf", "allOf", "patternProperties"}.isdisjoint(root):
            raise Unreadable  # the parameter's schema may be anywhere
    return next(
        (each for each, own in checks if not validation.first_violation(each, own, root)), readings[0]
    )
