"""vLLM admits an adapter into the slot of one whose requests only sit a step out, and later asserts."""

import re
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.seams.scheduler import SCHEDULE


def keep_to_the_slots(target: Target) -> None:
    queues.require_known(target)
    if re.search(r"lora_int_id\s+for \w+ in self\.running\b", source_of(target.module.__name__)):
        raise NotNeeded("the scheduler counts the adapter of every running request")
    SCHEDULE.before(target, "adapters", _preempt_the_latest)


@only_if("scheduler.lora_config")
def _preempt_the_latest(scheduler: Any) -> None:
    if not scheduler.lora_config:
        return
    slots = scheduler.lora_config.max_loras
    if len({each.lora_request.lora_int_id for each in scheduler.running if each.lora_request}) > slots:
        ready = [each for each in scheduler.running if each.lora_request and _wants_a_step(each)]
        kept = list(dict.fromkeys(each.lora_request.lora_int_id for each in ready))[:slots]
        for request in reversed(ready):
            if request.lora_request.lora_int_id not in kept:
                queues.preempt(scheduler, request)


def _wants_a_step(request: Any) -> bool:
    """Not if it only waits for its output."""
    if not request.num_output_placeholders:
        return bool(request.num_computed_tokens < request.num_tokens_with_spec)
    sure = request.num_computed_tokens - request.num_output_placeholders + 2
    return bool(sure < request.num_prompt_tokens + request.max_tokens)
