"""Under async scheduling, draft tokens replace their -1 placeholders only in rows of the last step."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.scheduler import SchedulerOutput

_PREPARE = "GPUModelRunner._preprocess"


def clamp_placeholders(target: Target) -> None:
    probes.embeds_draft_placeholders.require(target)
    target.before(_PREPARE, _clamp)


def _clamp(runner: Any, scheduler_output: SchedulerOutput, num_input_tokens: int) -> None:
    # The sampler has its own copy by now, in which they stay -1 and are rejected.
    if scheduler_output.scheduled_spec_decode_tokens:
        runner.input_ids.gpu[:num_input_tokens].clamp_min_(0)
