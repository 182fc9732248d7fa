"""Schedules a request of which a KV connector has the first tokens."""

from functools import partial
from typing import Any

from vllm.sampling_params import SamplingParams

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes.connector import SCRIPTED_CONNECTOR, IdleConnector, config_of
from vllm_overlay_patches.fakes.engine import ScriptedEngine

_HIT = 4


class WarmConnector(IdleConnector):
    def get_num_new_matched_tokens(self, *_: Any) -> tuple[int, bool]:
        return _HIT, False


def _is_computed_from(start: int, **options: Any) -> None:
    engine = ScriptedEngine(connector=config_of(WarmConnector))
    engine.add(SamplingParams(**options), [])
    (scheduled,) = engine.scheduler.schedule().scheduled_new_reqs
    if scheduled.num_computed_tokens != start:
        raise Fault(f"its prompt is computed from token {scheduled.num_computed_tokens}, and not {start}")


CASES = Cases(SCRIPTED_CONNECTOR, partial(_is_computed_from, _HIT))
CASES.add("prompt logprobs", _is_computed_from, 0, prompt_logprobs=1)
