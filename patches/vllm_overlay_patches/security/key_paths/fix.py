"""vLLM decides by one reading of the path, and the router goes by another."""

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.security import keys


def guard_the_routed_path(target: Target) -> None:
    probes.guards_the_unrouted_path.require(target)
    keys.demand(target, lambda path, home: path.startswith(getattr(home, "GUARDED_PREFIX", "/v1")))
