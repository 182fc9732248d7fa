"""A model tries to write a tab into a JSON string of limited length."""

import json

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import asking_for, require_stop
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import STOP, encode

_SCHEMA = {"type": "string", "maxLength": 8}
_TAG = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": _SCHEMA}}


def _write(wish: str, in_a_tag: bool = False) -> None:
    params = asking_for(structural_tag=json.dumps(_TAG)) if in_a_tag else asking_for(json=_SCHEMA)
    text = require_stop(ScriptedEngine().generate(params, [*encode(wish), STOP]))
    with Fault.on(ValueError, saying=f"the answer {text!r} is not JSON"):
        json.loads(text)


def _keeps_accents() -> None:
    schema = {"type": "array", "prefixItems": [{"enum": ["crédit"]}, _SCHEMA], "items": False, "minItems": 2}
    wish = '["crédit", "°C"]'
    text = require_stop(ScriptedEngine().generate(asking_for(json=schema), [*encode(wish), STOP]))
    if text != wish:
        raise Fault(f"the answer is changed to {text!r}")


CASES = Cases(SCRIPTED_MODEL, _keeps_accents)
CASES.add("a tab in a string with maxLength", _write, '"a\tb"')
CASES.add("the same in a structural tag", _write, '"a\tb"', in_a_tag=True)
