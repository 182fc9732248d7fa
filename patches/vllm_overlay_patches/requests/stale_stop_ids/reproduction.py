"""A model writes its second end-of-sequence token, in an engine that shares the caller's process."""

from functools import partial

from vllm.sampling_params import SamplingParams

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import OTHER_STOP, STOP


def _stops_on(token: int) -> None:
    engine = ScriptedEngine()
    engine.processor.generation_config_fields = {"eos_token_id": [STOP, OTHER_STOP]}
    if engine.generate(SamplingParams(max_tokens=5), [token]).num_output_tokens > 1:
        raise Fault("the model writes on after its end-of-sequence token")


CASES = Cases(SCRIPTED_MODEL, partial(_stops_on, STOP))
CASES.add("a second stop token", _stops_on, OTHER_STOP)
