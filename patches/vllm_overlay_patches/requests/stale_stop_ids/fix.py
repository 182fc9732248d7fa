"""The scheduler reads a set that is made from `stop_token_ids` before the model's own EOS ids are added."""

from vllm_overlay import Target
from vllm_overlay_patches.compat.front_end import Params
from vllm_overlay_patches.compat.probes import front_end as probes

_UPDATE = "SamplingParams.update_from_generation_config"
_SET = "_stop_token_ids_set"


def refresh_stop_set(target: Target) -> None:
    probes.keeps_a_stale_stop_set.require(target)
    target.after(_UPDATE, _refresh, watch=False)  # a msgspec Struct can have no __init__


def _refresh(_: None, params: Params) -> None:
    setattr(params, _SET, frozenset(params.stop_token_ids or ()))
