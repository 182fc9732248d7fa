"""`LRUCache.touch` puts an absent key in the eviction order. Evicting it frees nothing, and is repeated."""

from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes


def touch_only_what_is_there(target: Target) -> None:
    probes.touch_inserts_absent_keys.require(target)
    target.around("LRUCache.touch", _pass_over_absent_keys, watch=False)


def _pass_over_absent_keys(proceed: Proceed[None], cache: Any, key: object) -> None:
    if key in cache:
        proceed()
