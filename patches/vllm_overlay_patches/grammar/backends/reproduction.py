"""Sends a schema for xgrammar, and then one that admission gives to another backend."""

from typing import Any

from vllm.exceptions import VLLMValidationError

from vllm_overlay import Case, Fault
from vllm_overlay_patches.stand_ins import SCRIPTED_MODEL
from vllm_overlay_patches.stand_ins.answers import ANSWER, asking_for, death_is_a_fault, require_stop
from vllm_overlay_patches.stand_ins.engine import ScriptedEngine
from vllm_overlay_patches.stand_ins.model import STOP, encode


def _second_answer(schema: dict[str, Any], wish: str) -> str:
    engine = ScriptedEngine(backend="auto")
    engine.generate(asking_for(), [*ANSWER, STOP])
    try:
        with death_is_a_fault(RuntimeError):
            return require_stop(engine.generate(asking_for(json=schema), [*encode(wish), STOP]))
    except VLLMValidationError as error:
        if "one backend" not in str(error):
            raise
        raise Fault("the request is refused, since another came first") from error


def _an_ordinary_schema() -> None:
    if (text := _second_answer({"type": "boolean"}, "true")) != "true":
        raise Fault(f"the answer is {text!r}")


def _a_tuple_schema() -> None:
    if (text := _second_answer({"type": "array", "items": [{"type": "boolean"}]}, "[true]")) != "[true]":
        raise Fault(f"the answer is {text!r}")


def _a_multiple_of_five() -> None:
    if float(text := _second_answer({"type": "number", "multipleOf": 5, "maximum": 80}, "7")) % 5:
        raise Fault(f"multipleOf is dropped, and the answer is {text}")


CASES = [
    Case("a tuple schema comes second", _a_tuple_schema, SCRIPTED_MODEL, _an_ordinary_schema),
    Case("multipleOf comes second", _a_multiple_of_five, SCRIPTED_MODEL, _an_ordinary_schema),
]
