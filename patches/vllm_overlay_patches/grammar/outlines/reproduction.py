"""Lets the outlines backend finish an answer, and offers it text after a point where it could have."""

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import asking_for, require_stop
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import STOP, encode


def _digits(wish: str) -> None:
    engine = ScriptedEngine(backend="outlines")
    text = require_stop(engine.generate(asking_for(regex="[0-9]+"), [*encode(wish), STOP]))
    if not text.isdigit():
        raise Fault(f"[0-9]+ gives {text!r}")
    if "grammar rejected tokens" in engine.log():
        raise Fault("the grammar rejects its own stop token")


def _a_mask_is_applied() -> None:
    """It is cut short, since stock can finish no answer."""
    request = ScriptedEngine(backend="outlines").generate(asking_for(2, regex="ab[0-9]"), encode("ax"))
    if list(request.output_token_ids) != encode("ab"):
        raise Fault("the answer does not start as the pattern does")


CASES = Cases(SCRIPTED_MODEL, _a_mask_is_applied)
CASES.add("a finished answer", _digits, "1")
CASES.add("text after a possible end", _digits, "12 apples")
