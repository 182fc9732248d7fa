"""The same seams as `kv-page-size`, with a mark that asks for the roomiest plan."""

from vllm_overlay import NotFound, Target
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.kv_cache import replanning, workers


def plan_for_capacity(target: Target) -> None:
    if not kv.describes_unlike_pages():
        raise NotFound("this release's groups cannot express such plans")
    replanning.wrap_planner(target)
    target.add(replanning.FOR_CAPACITY, True)


def take_part(target: Target) -> None:
    if not kv.describes_unlike_pages():
        raise NotFound("this release's groups cannot express such plans")
    (workers.listen_for_silence if target.has("Executor") else workers.take_part)(target)
