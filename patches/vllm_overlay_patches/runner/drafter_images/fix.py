"""An EAGLE drafter reads one token past a prefill chunk, into a multimodal item that may not be encoded."""

import contextlib
from collections.abc import Container, Iterable, Iterator
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import runner as probes

_V1, _V2 = "GPUModelRunner._gather_mm_embeddings", "EncoderRunner.gather_mm_embeddings"


def spare_the_v1_drafter(target: Target) -> None:
    probes.drafter_reads_unencoded_inputs.require(target)
    target.around(_V1, _for_v1)


def spare_the_v2_drafter(target: Target) -> None:
    probes.drafter_reads_unencoded_inputs.require(target)
    target.around(_V2, _for_v2)


def _for_v1(proceed: Proceed[object], runner: Any, shift_computed_tokens: int) -> object:
    if not shift_computed_tokens:
        return proceed()
    states = (runner.requests[name] for name in runner.input_batch.req_ids)
    with _only(runner.encoder_cache, ((vars(each), "mm_features") for each in states)):
        return proceed()


def _for_v2(proceed: Proceed[object], runner: Any, req_ids: list[str], draft_lookahead: int) -> object:
    if not draft_lookahead:
        return proceed()
    cache = runner.encoder_cache
    with _only(cache.encoder_outputs, ((cache.mm_features, name) for name in req_ids)):
        return proceed()


@contextlib.contextmanager
def _only(encoded: Container[str], places: Iterable[tuple[dict[str, Any], str]]) -> Iterator[None]:
    """Hides the items that are not encoded. The target model has already raised for any that it needs."""
    held = [(holder, key, holder[key]) for holder, key in places if holder.get(key)]
    for holder, key, images in held:
        holder[key] = [each for each in images if each.identifier in encoded]
    try:
        yield
    finally:
        for holder, key, images in held:
            holder[key] = images
