"""Asks for a multiple of five, of a model that wishes to write 7."""

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import asking_for, require_stop
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import STOP, encode


def _a_multiple_of_five(kind: str | list[str]) -> None:
    params = asking_for(json={"type": kind, "multipleOf": 5, "maximum": 80})
    with Fault.on(RuntimeError):
        text = require_stop(ScriptedEngine(backend="auto").generate(params, [*encode("7"), STOP]))
    if float(text) % 5:
        raise Fault(f"multipleOf is dropped, and the answer is {text}")


CASES = Cases(SCRIPTED_MODEL, lambda: _a_multiple_of_five("number"))
CASES.add("the number may be null", _a_multiple_of_five, ["number", "null"])
