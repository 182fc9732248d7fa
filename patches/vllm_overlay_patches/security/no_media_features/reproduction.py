"""Sends `features` that hold no item."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import PAGED_MODEL, web

_ROUTE = "/inference/v1/generate"
_BODY = {"token_ids": [1, 2], "sampling_params": {"max_tokens": 1}}
_FEATURES: dict[str, object] = {"mm_hashes": {}, "mm_placeholders": {}, "kwargs_data": {}}

CASES = Cases(PAGED_MODEL, partial(web.session, partial(web.is_served, route=_ROUTE, **_BODY)))
CASES.add(
    "a client's own features",
    web.session,
    web.is_refused,
    _ROUTE,
    "features",
    _BODY | {"features": _FEATURES},
)
