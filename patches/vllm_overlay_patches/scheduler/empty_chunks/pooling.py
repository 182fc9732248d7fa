"""The scheduler keeps a request's last position for a sampled token, even for a pooling model."""

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Scheduler


def reach_the_last_token(target: Target) -> None:
    probes.is_a_tested_scheduler.require(target)
    probes.reserves_a_token_when_pooling.require(target)
    target.after("Scheduler.__init__", _allow_one_more)


def _allow_one_more(_: None, scheduler: Scheduler) -> None:
    # The KV cache and admission keep the true limit.
    if scheduler.vllm_config.model_config.runner_type == "pooling":
        scheduler.max_model_len += 1
