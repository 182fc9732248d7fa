"""A model writes its second end-of-sequence token, in an engine that shares the caller's process."""

from vllm.sampling_params import SamplingParams

from vllm_overlay import Case, Fault
from vllm_overlay_patches.stand_ins import SCRIPTED_MODEL
from vllm_overlay_patches.stand_ins.engine import ScriptedEngine
from vllm_overlay_patches.stand_ins.model import OTHER_STOP, STOP


def _second_stop_token() -> None:
    engine = ScriptedEngine()
    engine.processor.generation_config_fields = {"eos_token_id": [STOP, OTHER_STOP]}
    if engine.generate(SamplingParams(max_tokens=5), [OTHER_STOP]).num_output_tokens > 1:
        raise Fault("the model writes on after its end-of-sequence token")


CASES = [Case("a second stop token", _second_stop_token, SCRIPTED_MODEL)]
