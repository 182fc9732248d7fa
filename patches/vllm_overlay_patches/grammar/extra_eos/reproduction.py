"""A model with two end-of-sequence tokens tries to write the second inside a JSON string."""

import json

from vllm_overlay import Case, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import a_valid_answer, asking_for, require_stop
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import OTHER_STOP, STOP, encode


def _inside_a_string() -> None:
    params = asking_for(json={"type": "string"})
    params.update_from_generation_config({"eos_token_id": [STOP, OTHER_STOP]}, STOP)
    text = require_stop(ScriptedEngine().generate(params, [*encode('"ebb'), OTHER_STOP, *encode('"'), STOP]))
    with Fault.on(ValueError, saying=f"the answer is {text!r}, with finish reason stop"):
        json.loads(text)


CASES = [Case("a second stop token inside a string", _inside_a_string, SCRIPTED_MODEL, a_valid_answer)]
