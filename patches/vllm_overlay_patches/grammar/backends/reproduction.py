"""Sends a schema for xgrammar, and then one that admission gives to another backend."""

from functools import partial
from typing import Any

from vllm.exceptions import VLLMValidationError

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import ANSWER, asking_for, require_stop
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import STOP, encode


def _second_answer(schema: dict[str, Any], wish: str) -> str:
    engine = ScriptedEngine(backend="auto")
    engine.generate(asking_for(), [*ANSWER, STOP])
    try:
        with Fault.on(RuntimeError):
            return require_stop(engine.generate(asking_for(json=schema), [*encode(wish), STOP]))
    except VLLMValidationError as error:
        if "one backend" not in str(error):
            raise
        raise Fault("the request is refused, since another came first") from error


def _answers(schema: dict[str, Any], wish: str) -> None:
    if (text := _second_answer(schema, wish)) != wish:
        raise Fault(f"the answer is {text!r}")


def _a_multiple_of_five() -> None:
    if float(text := _second_answer({"type": "number", "multipleOf": 5, "maximum": 80}, "7")) % 5:
        raise Fault(f"multipleOf is dropped, and the answer is {text}")


CASES = Cases(SCRIPTED_MODEL, partial(_answers, {"type": "boolean"}, "true"))
CASES.add(
    "a tuple schema comes second", _answers, {"type": "array", "items": [{"type": "boolean"}]}, "[true]"
)
CASES.add("multipleOf comes second", _a_multiple_of_five)
