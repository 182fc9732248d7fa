"""Identifies a request by its content, and builds a minimal request with which to test the engine."""

import hashlib
import uuid
from typing import Any

import msgspec
import numpy as np
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import SamplingParams

_CANARY_PROMPT, _CANARY_TOKENS = 8, 3


def fingerprint(arrival: Any) -> bytes:
    """Returns a digest that is the same for the same request, whoever sends it and whenever."""
    parts = (
        [] if arrival.prompt_token_ids is None else list(map(int, arrival.prompt_token_ids)),
        msgspec.structs.astuple(arrival.sampling_params or arrival.pooling_params),
        [feature.identifier for feature in arrival.mm_features or ()],
        arrival.lora_request,
        arrival.cache_salt,
        arrival.priority,
    )
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).digest()


def canary(like: Any) -> Any:
    """If this request fails too, the engine is broken, and the request before it is not to blame."""
    required = like.__struct_fields__[: -len(like.__struct_defaults__)]
    if like.pooling_params:
        params = {"pooling_params": PoolingParams(task=like.pooling_params.task)}
    else:
        params = {"sampling_params": SamplingParams(temperature=0, max_tokens=_CANARY_TOKENS)}
    is_packed = isinstance(ids := like.prompt_token_ids, np.ndarray)
    own = {
        "request_id": f"vllm-overlay canary {uuid.uuid4().hex}",
        # Newer releases send the prompt to EngineCore as an array.
        "prompt_token_ids": np.zeros_like(ids, shape=_CANARY_PROMPT) if is_packed else [0] * _CANARY_PROMPT,
        "arrival_time": like.arrival_time,
        "client_index": like.client_index,
    }
    return type(like)(**dict.fromkeys(required) | params | own)
