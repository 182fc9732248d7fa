"""Sends `features` to vLLM's real route, and reads what it would hand to the engine."""

from functools import partial
from typing import Any
from unittest import mock

import torch
from vllm.multimodal import inputs
from vllm.v1.engine.async_llm import AsyncLLM

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.fakes import PAGED_MODEL, require, web

_FACTORIES = "vllm.entrypoints.scale_out.factories"
_HOMES = ("scale_out.token_in_token_out.mm_serde", "serve.disagg.mm_serde")


def _tensors(shade: int) -> str:
    require("enable_scale_out" not in source_of(_FACTORIES), "route for features that is on by default")
    encode = web.found_in("encode_mm_kwargs_item", *(f"entrypoints.{each}" for each in _HOMES))
    pixels = inputs.MultiModalFieldElem(data=torch.tensor([shade]), field=inputs.MultiModalBatchedField())
    return str(encode(inputs.MultiModalKwargsItem({"pixel_values": pixels})))


async def _cache_keys(http: Any, *images: tuple[int, int | None]) -> list[str] | None:
    """Each image is an offset and a shade, which is None for a cache hit. None if the request is refused."""
    tensors = [None if shade is None else _tensors(shade) for _, shade in images]
    features = {
        "mm_hashes": {"image": ["a photo"] * len(images)},
        "mm_placeholders": {"image": [{"offset": offset, "length": 2} for offset, _ in images]},
        "kwargs_data": {"image": tensors},
    }
    with mock.patch.object(
        AsyncLLM, "generate", side_effect=ValueError("it has reached the engine")
    ) as engine:
        body = {"token_ids": [1] * 8, "sampling_params": {"max_tokens": 1}, "features": features}
        status, reply = await web.post(http, "/inference/v1/generate", **body)
    if not engine.called and status != 400:
        raise RuntimeError(f"it gets {status}: {reply}")
    return list(engine.call_args.args[0]["mm_hashes"]["image"]) if engine.called else None


async def _an_image_is_found_again(http: Any) -> None:
    keys = [await _cache_keys(http, (1, shade)) for shade in (7, 7)]
    if not keys[0] or keys[0] != keys[1]:
        raise Fault(f"an honest client's image is cached as {keys}")


async def _two_under_one_hash(http: Any) -> None:
    if await _cache_keys(http, (1, 7)) == await _cache_keys(http, (1, 8)):
        raise Fault("different tensors are cached under one key")


async def _is_refused(http: Any, *offsets: int) -> None:
    if await _cache_keys(http, *((each, 7) for each in offsets)):
        raise Fault(f"placeholders of two tokens at {offsets}, in a prompt of eight, reach the engine")


CASES = Cases(PAGED_MODEL, partial(web.session, _an_image_is_found_again))
CASES.add("other tensors under the same hash", web.session, _two_under_one_hash)
CASES.add("placeholders that overlap", web.session, _is_refused, 1, 2)
CASES.add("a placeholder past the prompt", web.session, _is_refused, 7)
