"""The scheduler reads a set that is made from `stop_token_ids` before the model's own are added."""

from typing import Any

from vllm_overlay import NotFound, NotNeeded, Target
from vllm_overlay.target import Function

_UPDATE = "SamplingParams.update_from_generation_config"
_SET = "_stop_token_ids_set"


def refresh_stop_set(target: Target) -> None:
    if not target.has(f"SamplingParams.{_SET}"):
        raise NotFound(f"SamplingParams has no {_SET}")
    if _SET in target.get(_UPDATE).__code__.co_names:
        raise NotNeeded("this release keeps no stale set of stop tokens")

    def refreshing(stock_update: Function) -> Function:
        def update_from_generation_config(self: Any, *args: Any, **kwargs: Any) -> None:
            stock_update(self, *args, **kwargs)
            setattr(self, _SET, frozenset(self.stop_token_ids or ()))

        return update_from_generation_config

    target.wrap(_UPDATE, refreshing, ["self", "generation_config"])
