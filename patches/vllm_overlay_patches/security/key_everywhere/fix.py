from vllm_overlay import Target
from vllm_overlay_patches.security import keys

_FOR_PROBES = ("/health", "/ping", "/metrics")


def guard_every_route(target: Target) -> None:
    keys.demand(target, lambda path, _: path.rstrip("/") not in _FOR_PROBES)
