"""Finds the parts of an answer that have a JSON schema in a structural tag, such as a call's arguments."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import regex

from vllm_overlay_patches.grammar.constraints import arguments, validation
from vllm_overlay_patches.grammar.constraints.xml_values import Unreadable


class Slot(NamedTuple):
    """A place in the answer that has a schema."""

    schema: Any
    style: str
    """xgrammar's name for the syntax of the value, such as "json" or "qwen_xml"."""
    begin: str
    """The text with which the enclosing tag begins. It is empty if there is none."""
    lead: str | None
    """A regex for what lies between that and the value. It is None if that is free text."""
    end: tuple[str, ...]
    """The value is followed by one of these."""


def slots_in(tag: dict[str, Any]) -> list[Slot]:
    if "structures" in tag:  # the older form
        return [Slot(each["schema"], "json", each["begin"], "", (each["end"],)) for each in tag["structures"]]
    return list(_slots(tag["format"], "", "", ("",)))


def _slots(part: Any, begin: str, lead: str | None, end: tuple[str, ...]) -> Iterator[Slot]:
    kind = part.get("type", "tag")
    if kind in ("json_schema", "qwen_xml_parameter"):
        style = part.get("style", "json") if kind == "json_schema" else "qwen_xml"
        yield Slot(part["json_schema"], style, begin, lead, end)
    elif kind == "tag":
        ends = part["end"] if isinstance(part["end"], list) else [part["end"]]
        own = _text_of(part["begin"])
        yield from _slots(part["content"], own, "" if own else None, tuple(map(_text_of, ends)))
    elif kind == "sequence":
        for element in part["elements"]:
            yield from _slots(element, begin, lead, end if element is part["elements"][-1] else ("",))
            written = _regex_of(element)
            lead = None if lead is None or written is None else lead + written
    elif kind in ("or", "optional"):
        for element in part.get("elements") or [part["content"]]:
            yield from _slots(element, begin, lead, end)
    else:
        for element in [*part.get("tags", ()), *filter(None, [part.get("content")])]:
            yield from _slots(element, begin, None, ("",))
        for trigger, element in part.get("rules", ()):
            own = _text_of(trigger)
            yield from _slots(element, own, "" if own else None, ("",))


def _text_of(marker: Any) -> str:
    """Returns an empty string for a token that is given by its id."""
    text = marker.get("token") if isinstance(marker, dict) else marker
    return text if isinstance(text, str) else ""


def _regex_of(part: Any) -> str | None:
    if part.get("type") == "regex":
        return f"(?:{part['pattern']})"
    if part.get("type") == "const_string":
        return re.escape(str(part["value"]))
    return None


def first_violation(text: str, tag: dict[str, Any]) -> str | None:
    """Reads the answer from left to right, so a marker inside a value is not taken for a tag."""
    places: dict[int, list[tuple[int, Slot]]] = {}
    for slot in slots_in(tag):
        if slot.lead is not None and slot.begin in text:
            opening = (re.escape(slot.begin) or r"\A") + slot.lead
            for found in regex.finditer(opening, text, timeout=validation.seconds_left()):
                places.setdefault(found.start(), []).append((found.end(), slot))
    read_to = 0
    for start, candidates in sorted(places.items()):
        if start >= read_to and (readings := list(_readings(text, candidates))):
            # Where several schemas share an opening, the value has to satisfy only one.
            violation, read_to = min(readings, key=lambda each: each[0] is not None)
            if violation:
                return violation
    return None


def _readings(text: str, candidates: list[tuple[int, Slot]]) -> Iterator[tuple[str | None, int]]:
    """Yields what is wrong with each slot's value, and where the value ends, if it can be read."""
    for start, slot in candidates:
        with contextlib.suppress(Unreadable):
            value, end = arguments.read(slot.style, text, start, slot.schema)
            # A tag may end in a stop token, which is not in the text.
            rest = text[end:].lstrip()
            if any(rest.startswith(each.strip()) or each.strip().startswith(rest) for each in slot.end):
                violation = validation.first_violation(value, slot.schema)
                where = f"after {slot.begin.strip()!r}, " if slot.begin else ""
                yield violation and where + violation, end
