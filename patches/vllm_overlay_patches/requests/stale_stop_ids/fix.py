"""The scheduler reads a set that is made from `stop_token_ids` before the model's own are added."""

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.compat.front_end import Params

_UPDATE = "SamplingParams.update_from_generation_config"
_SET = "_stop_token_ids_set"


def refresh_stop_set(target: Target) -> None:
    target.find(f"SamplingParams.{_SET}")
    if _SET in names_used_by(target.get(_UPDATE)):
        raise NotNeeded("this release keeps no stale set of stop tokens")
    target.after(_UPDATE, _refresh, watch=False)  # a msgspec Struct can have no __init__


def _refresh(_: None, params: Params) -> None:
    setattr(params, _SET, frozenset(params.stop_token_ids or ()))
