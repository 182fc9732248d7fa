"""A stream's first event is built from a dump that has `schema_` for `schema`, and fails validation."""

from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes


def name_the_schema(target: Target) -> None:
    probes.dumps_responses_without_aliases.require(target)
    target.around("ResponsesResponse.model_dump", _by_alias, watch=False)


def _by_alias(proceed: Proceed[object], response: Any, by_alias: bool | None) -> object:
    return proceed(by_alias=True) if response.status == "in_progress" else proceed()
