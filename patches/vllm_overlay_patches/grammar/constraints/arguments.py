"""Reads a tool call's arguments, in each syntax that a structural tag can ask for."""

import json
import re
from typing import Any
from xml.sax.saxutils import unescape

from vllm_overlay_patches.grammar.constraints.xml_values import Element, Unreadable, arguments_in

_DSML = r'<｜DSML｜ ?parameter name="([^"]*)" string="\w+">(.*?)</｜DSML｜ ?parameter>'
_PARAMETER_OF_STYLE = {
    "qwen_xml": r"<parameter=([^>]*)>(.*?)</parameter>",
    "minimax_xml": r'<parameter name="([^"]*)">(.*?)</parameter>',
    "deepseek_xml": _DSML,
    "deepseek_v4_1_xml": _DSML,
    "glm_xml": r"<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    "kimi_k3_xml": r'<\|open\|>argument key="([^"]*)" type="\w+"<\|sep\|>(.*?)<\|close\|>argument<\|sep\|>',
}
_MINIMAX = re.escape("]<]minimax[>[")
_TAGS_OF_NESTED_STYLE = {
    "cohere_xml": r'<cofl:value(?: name="(?P<name>[^"]*)")? type="(?P<kind>\w+)">|(?P<closing></cofl:value>)',
    "minimax_m3_xml": rf"{_MINIMAX}<(?P<name>[^/>][^>]*)>|(?P<closing>{_MINIMAX}</[^>]*>)",
}
_GEMMA_STRING_OR_KEY = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([^\s:,{}\[\]<"]+)\s*(?=:)', re.DOTALL)
_BLANKS = re.compile(r"\s*")


def read(style: str, text: str, start: int, schema: Any) -> tuple[object, int]:
    """Returns the value that begins at `start`, and the position after it."""
    if style == "json":
        return _read_json(text, start)
    if style == "gemma":
        return _read_gemma(text, start)
    if style in _TAGS_OF_NESTED_STYLE:
        elements, end = _read_tree(re.compile(_TAGS_OF_NESTED_STYLE[style]), text, start)
        return arguments_in(elements, schema), end
    if style not in _PARAMETER_OF_STYLE:
        raise Unreadable
    parameter, elements = re.compile(r"\s*" + _PARAMETER_OF_STYLE[style], re.DOTALL), []
    while found := parameter.match(text, start):
        elements.append(Element(found[1], found[2]))
        start = found.end()
    return arguments_in(elements, schema), start


def _after_blanks(text: str, start: int) -> int:
    blanks = _BLANKS.match(text, start)
    return blanks.end() if blanks else start


def _read_json(text: str, start: int) -> tuple[object, int]:
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, _after_blanks(text, start))
    except json.JSONDecodeError:
        raise Unreadable from None


def _read_gemma(text: str, start: int) -> tuple[object, int]:
    """Gemma writes JSON with bare keys, and with a token of its own around each string."""
    end = text.find("<tool_call|>", start)
    end = len(text) if end < 0 else end
    quoted = _GEMMA_STRING_OR_KEY.sub(lambda found: json.dumps(found[2] or found[1]), text[start:end])
    return _read_json(quoted, 0)[0], end


def _read_tree(tags: re.Pattern[str], text: str, start: int) -> tuple[list[Element], int]:
    """Returns the elements that follow one another from `start`, with only whitespace between them."""
    elements: list[Element] = []
    while (opening := tags.match(text, _after_blanks(text, start))) and opening["closing"] is None:
        is_text = opening.groupdict().get("kind") in ("raw", "json")
        children, start = ([], opening.end()) if is_text else _read_tree(tags, text, opening.end())
        closing = next((each for each in tags.finditer(text, start) if each["closing"] is not None), None)
        if closing is None:
            raise Unreadable
        name = opening["name"] and unescape(opening["name"], {"&quot;": '"'})
        elements.append(Element(name, children or text[start : closing.start()]))
        start = closing.end()
    return elements, start
