"""Sends a size that vLLM would pass on with any image. The request holds none."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import PAGED_MODEL, web

_FIELD = "mm_processor_kwargs"
_BODY = {"messages": [web.GREETING], "max_tokens": 1, _FIELD: {"min_pixels": 10**12}}

CASES = Cases(PAGED_MODEL, partial(web.session, web.is_served))
CASES.add("a size for the processor", web.session, web.is_refused, "/v1/chat/completions", _FIELD, _BODY)
