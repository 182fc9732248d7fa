"""What reproductions ask a grammar for, and how they judge an answer."""

import json
from typing import Any

from vllm.sampling_params import SamplingParams, StructuredOutputsParams

from vllm_overlay import Fault
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, STOP, decode, encode

SCHEMA = {
    "type": "object",
    "properties": {"tide": {"enum": ["high", "low"]}},
    "required": ["tide"],
    "additionalProperties": False,
}
ANSWER = encode(json.dumps({"tide": "low"}))
CHATTER = encode("and so on")


def asking_for(max_tokens: int = 60, ignore_eos: bool = False, **constraint: Any) -> SamplingParams:
    structured = StructuredOutputsParams(**constraint or {"json": SCHEMA})
    return SamplingParams(structured_outputs=structured, max_tokens=max_tokens, ignore_eos=ignore_eos)


def answer_in(tokens: list[int]) -> str:
    """Returns the text that follows any reasoning."""
    start = tokens.index(END_OF_THOUGHT) + 1 if END_OF_THOUGHT in tokens else 0
    return decode([token for token in tokens[start:] if token != STOP])


def require_stop(request: Any) -> str:
    if request.status.name != "FINISHED_STOPPED":
        raise Fault(f"the request ends as {request.status.name}")
    return answer_in(list(request.output_token_ids))


def require_a_tide(text: str) -> None:
    if "".join(text.split()) not in ('{"tide":"high"}', '{"tide":"low"}'):
        raise Fault(f"the answer is {text!r}, which the schema forbids")


def a_valid_answer(drafts: int = 0, **engine: Any) -> None:
    """This is the control of most cases: the model writes what the grammar allows."""
    request = ScriptedEngine(drafts, **engine).generate(asking_for(), [*ANSWER, STOP])
    if require_stop(request) != decode(ANSWER):
        raise Fault(f"the answer is changed to {decode(list(request.output_token_ids))!r}")
