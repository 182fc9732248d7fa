"""The V1 runner assumes that a new request has no output, so a replayed one brings its output along."""

from typing import Any, NamedTuple

import torch

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.scheduler import SchedulerOutput
from vllm_overlay_patches.engine.recovery import hook_points

_REPLAY = "_overlay_replay"


class Replay(NamedTuple):
    output: list[int]
    draws: int
    """How many tokens it has sampled, over all its input chunks."""


def mark(request: Any, draws: int) -> None:
    setattr(request, _REPLAY, Replay(list(request.output_token_ids), draws))


def send_along(new: object, _: type, request: Any) -> None:
    if isinstance(replay := getattr(request, _REPLAY, None), Replay):
        setattr(new, _REPLAY, replay)
        delattr(request, _REPLAY)


def restore_output_tokens(target: Target) -> None:
    hook_points.UPDATE_STATES.around(target, _update_states)
    hook_points.ADD_TO_BATCH.before(target, _restore_the_row)


def _update_states(proceed: Proceed[object], runner: Any, scheduler_output: SchedulerOutput) -> object:
    new_requests, batch = scheduler_output.scheduled_new_reqs, runner.input_batch
    if not (replays := {new.req_id: getattr(new, _REPLAY) for new in new_requests if hasattr(new, _REPLAY)}):
        return proceed()
    batch._overlay_replays = runner, replays
    hook_points.ADD_TO_BATCH.attach(batch)
    try:
        return proceed()
    finally:
        hook_points.ADD_TO_BATCH.detach(batch)
        del batch._overlay_replays


def _restore_the_row(batch: Any, request: Any) -> None:
    runner, replays = batch._overlay_replays
    if replay := replays.pop(request.req_id, None):
        request.output_token_ids.extend(replay.output)
        runner.mamba_state_idx.pop(request.req_id, None)  # an empty step leaves a finished request's entry
        if request.generator is not None:
            _skip_draws(runner, request.generator, replay.draws)


def _skip_draws(runner: Any, generator: Any, draws: int) -> None:
    """A preemption keeps the generator, so a replayed request must not draw the same numbers again."""
    precision = torch.float64 if getattr(runner.model_config, "use_fp64_gumbel", False) else torch.float32
    noise = torch.empty(runner.input_batch.vocab_size, dtype=precision, device=generator.device)
    for _ in range(draws):
        noise.exponential_(generator=generator)
