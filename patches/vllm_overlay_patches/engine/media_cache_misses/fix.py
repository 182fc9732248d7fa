"""`LRUCache.touch` puts an absent key in the eviction order. Evicting it frees nothing, and is repeated."""

from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target


def touch_only_what_is_there(target: Target) -> None:
    target.find("LRUCache.touch")
    cache = target.get("LRUCache")(1)
    cache.touch("absent")
    if not cache.order:
        raise NotNeeded("touching an absent key leaves the cache as it was")
    target.around("LRUCache.touch", _pass_over_absent_keys, watch=False)


def _pass_over_absent_keys(proceed: Proceed[None], cache: Any, key: object) -> None:
    if key in cache:
        proceed()
