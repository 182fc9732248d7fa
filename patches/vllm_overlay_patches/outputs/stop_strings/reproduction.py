"""Gives the output processor several tokens in one step, as drafts do."""

import numpy as np
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.outputs import LogprobsLists

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, front_end
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import encode


def _answer(written: str, stop: list[str], text: str, kept: int) -> None:
    engine, tokens = ScriptedEngine(), encode(written)
    processor = front_end.output_processor(engine)
    output = EngineCoreOutput(
        front_end.expect(engine, processor, SamplingParams(stop=stop, logprobs=0)), list(tokens)
    )
    if has_logprobs := hasattr(output, "new_logprobs"):
        ids = np.array(tokens)[:, None]
        output.new_logprobs = LogprobsLists(ids, -ids / 1000, np.ones(len(tokens), dtype=int))
    [answer] = processor.process_outputs([output]).request_outputs[0].outputs
    if answer.text != text:
        raise Fault(f"the answer is {answer.text!r}")
    if list(answer.token_ids) != tokens[:kept] or (has_logprobs and len(answer.logprobs) != kept):
        raise Fault("the answer has tokens or logprobs from after its stop string")


CASES = Cases(SCRIPTED_MODEL, lambda: _answer("one.", ["."], "one", 4))
CASES.add("a later stop string comes first in the list", _answer, "one, two.", [".", ","], "one", 4)
CASES.add("tokens follow the stop string", _answer, "one. two", ["."], "one", 4)
