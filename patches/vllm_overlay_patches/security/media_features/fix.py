"""vLLM takes an item's hash, tensors and placeholder from the client, and does not check that they agree."""

import hashlib
from collections.abc import Iterator
from typing import Any

from cachetools import LRUCache

from vllm_overlay import Target, attached
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import admission

PATCH = "media-features"
_SERVE = "ServingTokens.serve_tokens"
_KEPT_NAMES = 100_000
_DISPUTED = ""


class _CacheKeys:
    """For each hash that clients have sent with tensors, the key under which those were cached."""

    def __init__(self) -> None:
        self.by_name = LRUCache[bytes, str](_KEPT_NAMES)


def check_features(target: Target) -> None:
    probes.trusts_client_features.require(target)
    target.before(_SERVE, _check_and_rename, watch=False)


def _check_and_rename(serving: Any, request: Any) -> None:
    if features := request.features:
        admission.refuse(PATCH, _problems(features, len(request.token_ids)))
        # An encoder cache connector finds another node's embeddings by the client's own hash.
        has_a_connector = getattr(serving.engine_client.vllm_config, "ec_transfer_config", None) is not None
        if not (has_a_connector or refusals.are_only_observed()):
            admission.refuse(PATCH, _rename(features, attached(serving, _CacheKeys).by_name))


def _problems(features: Any, prompt_length: int) -> Iterator[admission.Problem]:
    def shape(lists: dict[str, list[Any]]) -> dict[str, int]:
        return {modality: len(items) for modality, items in lists.items() if items}

    for field in ("mm_placeholders", "kwargs_data"):
        if (lists := getattr(features, field)) is not None and shape(lists) != shape(features.mm_hashes):
            yield f"features.{field}", "must have one entry for each of mm_hashes"
    end = 0
    for offset, length in sorted(
        (each.offset, each.length) for ranges in features.mm_placeholders.values() for each in ranges
    ):
        if offset < end or length < 1 or offset + length > prompt_length:
            yield "features.mm_placeholders", "must lie within token_ids, and must not overlap"
        end = offset + length


def _rename(features: Any, keys: LRUCache[bytes, str]) -> Iterator[admission.Problem]:
    """An item that comes with tensors is cached under a digest of them, whatever its client calls it."""
    for modality, names in features.mm_hashes.items():
        tensors = (features.kwargs_data or {}).get(modality) or [None] * len(names)
        for index, (name, data) in enumerate(zip(names, tensors, strict=True)):
            known_as = hashlib.sha256(ascii((modality, name)).encode()).digest()
            if data is not None:
                described = ascii((modality, features.mm_placeholders[modality][index].length))
                names[index] = key = hashlib.sha256((described + data).encode(errors="replace")).hexdigest()
                keys[known_as] = key if keys.get(known_as, key) == key else _DISPUTED
            elif (key := keys.get(known_as, name)) == _DISPUTED:
                yield "features.kwargs_data", "must be sent, since different tensors have come under one hash"
            else:
                names[index] = key
