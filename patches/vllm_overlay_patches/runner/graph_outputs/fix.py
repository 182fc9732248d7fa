"""A CUDA graph's output lies in a memory pool that all graphs share, and lasts until the next replay."""

from typing import Any

from torch import Tensor

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.runners import V1Runner
from vllm_overlay_patches.hook_points.model_step import SAMPLE_TOKENS

_POOL = "AllPool.forward"


def keep_for_prompt_logprobs(target: Target) -> None:
    SAMPLE_TOKENS.before(target, _copy_before_the_drafter_runs)


def keep_for_pooling(target: Target) -> None:
    probes.pools_views_of_graph_outputs.require(target)
    target.around(_POOL, _pool_a_copy, watch=False)


def _copy_before_the_drafter_runs(runner: V1Runner) -> None:
    """The V1 runner computes prompt logprobs after the drafter has replayed its graphs."""
    if runner.num_prompt_logprobs and runner.speculative_config and (state := runner.execute_model_state):
        runner.execute_model_state = state._replace(hidden_states=state.hidden_states.clone())


def _pool_a_copy(proceed: Proceed[object], _: Any, hidden_states: Tensor) -> object:
    """The pooler keeps views of each chunk until the prompt ends, and returns views to a copy stream."""
    return proceed(hidden_states=hidden_states.clone())
