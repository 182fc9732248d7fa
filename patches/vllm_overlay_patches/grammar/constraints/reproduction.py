"""A model tries to write what the client's constraint forbids."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from vllm_overlay import Cases, ClearerError, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import asking_for
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.front_end import reply_to
from vllm_overlay_patches.fakes.model import STOP, encode

_SHORT = {"type": "string", "pattern": "^[a-z]+$", "maxLength": 3}
_SEVEN_OR_FOURTEEN = {"allOf": [{"type": "integer"}, {"enum": [7, 14]}]}
_HALVES = {"type": "number", "multipleOf": 0.5}


def _tag(schema: object) -> str:
    return json.dumps({"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema}})


def _write(wish: str, is_right: Callable[[str], object], **constraint: Any) -> None:
    reply = reply_to(ScriptedEngine(backend="auto"), asking_for(**constraint), [*encode(wish), STOP])
    if reply.finish_reason == "error" and "breaks its JSON schema" in str(reply.stop_reason):
        raise ClearerError(reply.stop_reason)
    if not is_right(reply.text):
        raise Fault(f"the answer is {reply.text!r}, and it ends with {reply.finish_reason}")


_is_short = re.compile(r'\s*"[a-z]{1,3}"').fullmatch
_is_seven_or_fourteen = re.compile(r"\s*(7|14)").fullmatch

CASES = Cases(SCRIPTED_MODEL, partial(_write, '"abc"', _is_short, json=_SHORT))
CASES.add("a pattern with maxLength", _write, '"abcdef"', _is_short, json=_SHORT, fails_on="-0.28")
CASES.add("the same in a structural tag", _write, '"abcdef"', _is_short, structural_tag=_tag(_SHORT))
CASES.add("an allOf", _write, "3", _is_seven_or_fourteen, json=_SEVEN_OR_FOURTEEN, fails_on="-0.31")
CASES.add("an allOf in a tag", _write, "3", _is_seven_or_fourteen, structural_tag=_tag(_SEVEN_OR_FOURTEEN))
CASES.add("multipleOf in a tag", _write, "0.3", "0.5".__eq__, structural_tag=_tag(_HALVES))
CASES.add("an escape before a digit", _write, "Ab", "Ab".__eq__, regex=r"\x41b")
CASES.add("an escaped null", _write, "ab", "a\0b".__eq__, regex=r"a\x00b")
