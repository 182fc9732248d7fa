"""MOSS-Audio keeps a processor for every set of options that a request has ever brought."""

from typing import Any

from cachetools import LRUCache

from vllm_overlay import Target
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.compat.probes import front_end as probes

_GET, _CACHE = "MossAudioProcessingInfo.get_hf_processor", "_hf_processor_cache"
_KEPT_PROCESSORS = 16


def bound_the_cache(target: Target) -> None:
    refusals.skip_if_only_observed()
    probes.caches_every_moss_processor.require(target)
    target.before(_GET, _use_a_bounded_cache, watch=False)


def _use_a_bounded_cache(info: Any) -> None:
    if getattr(info, _CACHE, None) is None:
        setattr(info, _CACHE, LRUCache(_KEPT_PROCESSORS))
