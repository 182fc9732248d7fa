"""Has each runner gather a chunk's image embeddings for its drafter, with the next image not encoded."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.fakes import HOST_MEMORY, require
from vllm_overlay_patches.fakes.worker import Inert

_CHUNK = 8
_V1, _V2 = "vllm.v1.worker.gpu_model_runner", "vllm.v1.worker.gpu.mm.encoder_runner"


def _on_v1(images: list[Any], encoded: dict[str, Any]) -> Any:
    base = importlib.import_module(_V1).GPUModelRunner
    on_the_host = torch.zeros(_CHUNK, dtype=torch.bool)
    flags = Inert(cpu=on_the_host, copy_to_gpu=lambda _: on_the_host)
    runner = type("Runner", (base, Inert), {"__init__": Inert.__init__})(
        requests={"request": Inert(mm_features=images, num_computed_tokens=0)},
        input_batch=Inert(req_ids=["request"]),
        encoder_cache=encoded,
        is_mm_embed_buffers=[flags, flags],
        is_mm_embed_idx=0,
    )
    scheduler_output = Inert(total_num_scheduled_tokens=_CHUNK, num_scheduled_tokens={"request": _CHUNK})
    return runner._gather_mm_embeddings(scheduler_output, shift_computed_tokens=1)[0]


def _on_v2(images: list[Any], encoded: dict[str, Any]) -> Any:
    require("draft_lookahead" in source_of(_V2), "V2 runner whose drafter reads images")
    base = importlib.import_module(_V2).EncoderRunner
    runner = base.__new__(base)
    vars(runner).update(
        encoder_cache=Inert(mm_features={"request": images}, encoder_outputs=encoded), is_realtime=False
    )
    counts = map(np.array, ([_CHUNK], [0, _CHUNK], [40], [0]))
    return runner.gather_mm_embeddings(["request"], _CHUNK, *counts, draft_lookahead=1)[0]


def _gather(runner: Callable[..., Any], offset: int) -> None:
    """The second image starts with a marker that has no embedding, so the model itself needs none of it."""
    require(
        "encoder_window_end" not in source_of("vllm.v1.core.sched.scheduler"), "scheduler that leaves it out"
    )
    places = {"first": PlaceholderRange(2, 3), "second": PlaceholderRange(offset, 4, torch.arange(4) > 0)}
    images = [MultiModalFeatureSpec(None, "image", name, place) for name, place in places.items()]
    with Fault.on(RuntimeError, AssertionError, saying="the drafter misses the encoder's cache"):
        found = runner(images, {"first": torch.ones(3, 2)})
    if list(map(len, found)) != [3] or len(images) != 2:
        raise Fault("an image has been lost")


CASES = Cases(HOST_MEMORY, lambda: _gather(_on_v1, _CHUNK + 1))
CASES.add("V1: a chunk ends on an image's marker", _gather, _on_v1, _CHUNK - 1)
CASES.add("V2: the same", _gather, _on_v2, _CHUNK - 1, fails_on="0.24-0.27")
