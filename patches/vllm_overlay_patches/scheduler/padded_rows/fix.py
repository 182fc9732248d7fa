"""A request that is padded with draft tokens keeps them all, even if its chunk is then shortened."""

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points.scheduler import CACHED_REQUEST_DATA, MAMBA_SPLIT


class _Unpadded(set[str]):
    """The requests of the step being scheduled whose padding has to be removed."""


def unpad_what_is_clipped(target: Target) -> None:
    probes.clips_a_padded_request.require(target)
    MAMBA_SPLIT.around(target, _one_token_if_clipped)
    CACHED_REQUEST_DATA.before(target, _drop_the_drafts)


def _one_token_if_clipped(
    proceed: Proceed[int],
    scheduler: Scheduler,
    request: Request,
    num_new_tokens: int,
    num_new_local_computed_tokens: int,
    num_external_computed_tokens: int,
) -> int:
    if not 0 < (count := proceed()) < num_new_tokens or request.status.name == "RUNNING":
        return count
    start = request.num_computed_tokens + num_new_local_computed_tokens + num_external_computed_tokens
    if start != request.num_tokens - 1:
        return count
    attached(scheduler, _Unpadded).add(request.request_id)  # vLLM adds its drafts only later
    return 1


def _drop_the_drafts(scheduler: Scheduler, spec_decode_tokens: dict[str, list[int]]) -> None:
    request_ids = attached(scheduler, _Unpadded)
    while request_ids:
        spec_decode_tokens.pop(request_ids.pop(), None)
