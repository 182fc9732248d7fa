"""Asks for literals that look like syntax."""

import json

from vllm.exceptions import VLLMValidationError

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import asking_for, require_stop
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import STOP, encode


def _chooses(wish: str) -> None:
    with Fault.on(ValueError, VLLMValidationError, RuntimeError, saying="the choice is refused"):
        request = ScriptedEngine().generate(asking_for(choice=["other", wish]), [*encode(wish), STOP])
    if require_stop(request) != wish:
        raise Fault("the choice cannot be written")


def _writes(value: object) -> None:
    engine, wish = ScriptedEngine(backend="guidance"), json.dumps(value, separators=(",", ":"))
    engine.scheduler.vllm_config.structured_outputs_config.disable_additional_properties = True
    text = require_stop(engine.generate(asking_for(json={"const": value}), [*encode(wish), STOP]))
    if json.loads(text) != value:
        raise Fault(f"the answer is {text}")


CASES = Cases(SCRIPTED_MODEL, lambda: _chooses("one line"))
CASES.add("a choice has two lines", _chooses, "one\ntwo", fails_on="-0.30")
CASES.add('a const has a key "properties"', _writes, {"properties": 1}, control=lambda: _writes({"other": 1}))
