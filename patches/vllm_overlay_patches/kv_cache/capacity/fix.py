"""Uses the code of kv-page-size, with a mark that asks for the layout that holds the most tokens."""

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.kv_cache import replanning, workers


def plan_for_capacity(target: Target) -> None:
    probes.pads_pages_that_could_differ.require(target)
    replanning.wrap_planner(target)
    target.add(replanning.FOR_CAPACITY, True)


def take_part(target: Target) -> None:
    probes.pads_pages_that_could_differ.require(target)
    (workers.listen_for_silence if target.has("Executor") else workers.take_part)(target)
