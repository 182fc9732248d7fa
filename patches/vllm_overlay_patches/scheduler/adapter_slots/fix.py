"""vLLM gives away the LoRA slot of a request that skips a step, and then asserts when that returns."""

from vllm_overlay import Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points.scheduler import SCHEDULE


def keep_to_the_slots(target: Target) -> None:
    probes.is_a_tested_scheduler.require(target)
    probes.counts_only_scheduled_loras.require(target)
    SCHEDULE.before(target, _preempt_the_latest)


def _preempt_the_latest(scheduler: Scheduler) -> None:
    if not scheduler.lora_config:
        return
    slots = scheduler.lora_config.max_loras
    if len({each.lora_request.lora_int_id for each in scheduler.running if each.lora_request}) > slots:
        ready = [each for each in scheduler.running if each.lora_request and _wants_a_step(each)]
        kept = list(dict.fromkeys(each.lora_request.lora_int_id for each in ready))[:slots]
        for request in reversed(ready):
            if request.lora_request.lora_int_id not in kept:
                queues.preempt(scheduler, request)


def _wants_a_step(request: Request) -> bool:
    """A request that only waits for its output under async scheduling does not."""
    if not request.num_output_placeholders:
        return bool(request.num_computed_tokens < request.num_tokens_with_spec)
    sure = request.num_computed_tokens - request.num_output_placeholders + 2
    return bool(sure < request.num_prompt_tokens + request.max_tokens)
