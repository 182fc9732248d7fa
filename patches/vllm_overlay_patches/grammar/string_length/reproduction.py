"""A model tries to write a tab into a JSON string of limited length."""

import json
from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.stand_ins import SCRIPTED_MODEL
from vllm_overlay_patches.stand_ins.answers import asking_for, require_stop
from vllm_overlay_patches.stand_ins.engine import ScriptedEngine
from vllm_overlay_patches.stand_ins.model import STOP, encode


def _write(wish: str) -> None:
    params = asking_for(json={"type": "string", "maxLength": 8})
    text = require_stop(ScriptedEngine().generate(params, [*encode(wish), STOP]))
    with Fault.on(ValueError, saying=f"the answer {text!r} is not JSON"):
        json.loads(text)


CASES = Cases(SCRIPTED_MODEL, partial(_write, '"a b"'))
CASES.add("a tab in a string with maxLength", _write, '"a\tb"')
