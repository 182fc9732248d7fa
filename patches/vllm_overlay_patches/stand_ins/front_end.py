"""vLLM's real output processor, as an offline engine has it."""

from typing import Any

from vllm.v1.engine.output_processor import OutputProcessor

from vllm_overlay_patches.stand_ins.engine import ScriptedEngine, admit, call_with_known


def output_processor(engine: ScriptedEngine) -> Any:
    return call_with_known(
        OutputProcessor, tokenizer=engine.processor.tokenizer, log_stats=False, collect_stats=False
    )


def expect(engine: ScriptedEngine, processor: Any, params: Any, queue: Any = None) -> str:
    """Tells the output processor of a new request, and returns its id."""
    request = admit(engine.processor, params)
    request.external_req_id = request.request_id
    processor.add_request(request, "", queue=queue)
    return str(request.request_id)
