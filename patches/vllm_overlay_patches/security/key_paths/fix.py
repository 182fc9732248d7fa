"""vLLM's API key check reads the path in one way, and the router reads it in another."""

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.security import keys


def guard_the_routed_path(target: Target) -> None:
    probes.guards_the_unrouted_path.require(target)
    keys.demand(target, lambda path, home: path.startswith(getattr(home, "GUARDED_PREFIX", "/v1")))
