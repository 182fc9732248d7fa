"""vLLM decides by one reading of the path, and the router goes by another."""

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat import authentication
from vllm_overlay_patches.security import keys


def guard_the_routed_path(target: Target) -> None:
    if "get_route_path(" in authentication.source():
        raise NotNeeded("this release guards the path that is routed")
    keys.demand(target, lambda path, home: path.startswith(getattr(home, "GUARDED_PREFIX", "/v1")))
