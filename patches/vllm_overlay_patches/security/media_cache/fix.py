"""The API server leaves out of a request the multimodal items that it believes EngineCore has cached."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.front_end import AdmittedRequest
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import admission

_UNSENT = "_overlay_unsent_item"


def keep_in_step(target: Target) -> None:
    probes.multimodal_caches_can_diverge.require(target)
    target.after("MultiModalProcessorSenderCache.get_and_update_item", _offer_until_sent, watch=False)
    target.before("MultiModalReceiverCache.get_and_update_item", _prefer_what_was_sent, watch=False)


def note_what_is_sent(target: Target) -> None:
    probes.multimodal_caches_can_diverge.require(target)
    admission.REQUEST.after(target, _let_go)


def _offer_until_sent(result: tuple[Any, Any], cache: Any, mm_hash: str) -> tuple[Any, Any]:
    """The record and the item share a list, so that admission can empty it from another thread."""
    item, updates = result
    if mm_hash not in cache._cache:
        return result
    record = cache._cache.__getitem__(mm_hash, update_info=False)  # or it would count as a hit
    if item is not None:
        vars(record)[_UNSENT] = vars(item)[_UNSENT] = [item]
    return next(iter(getattr(record, _UNSENT, ())), item), updates


def _let_go(request: AdmittedRequest) -> None:
    for feature in request.mm_features or ():
        getattr(feature.data, "__dict__", {}).pop(_UNSENT, []).clear()


def _prefer_what_was_sent(cache: Any, mm_item: object, mm_hash: str) -> None:
    """The prompt's placeholders were counted for this item, and not for an earlier one with the same hash."""
    if mm_item is not None:
        cache._cache.pop(mm_hash, None)
