"""vLLM's real output processor, as an offline engine has it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.outputs import LogprobsLists

from vllm_overlay_patches.fakes.engine import ScriptedEngine, admit, call_with_known


def output_processor(engine: ScriptedEngine) -> Any:
    return call_with_known(
        OutputProcessor, tokenizer=engine.processor.tokenizer, log_stats=False, collect_stats=False
    )


def expect(engine: ScriptedEngine, processor: Any, params: Any, queue: Any = None) -> str:
    """Adds a new request to the output processor, and returns its id."""
    request = admit(engine.processor, params)
    request.external_req_id = request.request_id
    processor.add_request(request, "", queue=queue)
    return str(request.request_id)


def reply_to(engine: ScriptedEngine, params: Any, script: Sequence[int]) -> Any:
    """Returns the `CompletionOutput` that an offline caller gets if the model writes the script."""
    processor = output_processor(engine)
    name = expect(engine, processor, params)
    engine.outputs.clear()
    own = engine.generate(params, script).request_id
    replies = []
    for output in engine.outputs:
        if output.request_id == own:
            output.request_id = name
            replies += processor.process_outputs([output]).request_outputs
    return replies[-1].outputs[0]


def process_logprobs(processor: Any, tokens: dict[str, int]) -> Any:
    """One step, in which each request samples token 9 and has the given token as its runner-up."""
    count = len(tokens)
    ids = np.array([[9, token] for token in tokens.values()])
    rows = LogprobsLists(ids, np.full((count, 2), -1.0), np.ones(count, dtype=int), list(range(count)))
    if "new_logprobs" not in EngineCoreOutput.__struct_fields__:
        return processor.process_outputs(
            [EngineCoreOutput(name, [9]) for name in tokens], packed_logprobs=rows
        )
    return processor.process_outputs(
        [EngineCoreOutput(name, [9], rows.slice_request(index, 1)) for index, name in enumerate(tokens)]
    )
