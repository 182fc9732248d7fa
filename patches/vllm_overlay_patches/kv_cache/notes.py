"""Notes that the workers and the engine attach to the KV cache specs that they already exchange.

vLLM neither compares nor hashes a note, and a process without the overlay can still unpickle it.
"""

from typing import Any

from vllm_overlay_patches.compat.kv import Layers, Spec, all_specs_in, spec_of
from vllm_overlay_patches.kv_cache.planning.geometry import Kernel

_FROM_WORKER = "_overlay_stage_and_kernel"
_FROM_ENGINE = "_overlay_replanned"
_OF_THE_DRAFTER = "_overlay_needs_the_drafters_table"
_SILENT_WORKER = "_overlay_some_worker_is_silent"


def note_worker(spec: Spec, stage: int, kernel: Kernel | None) -> None:
    vars(spec)[_FROM_WORKER] = (stage, kernel and (kernel.sizes, kernel.multiples_of))


def worker_note(spec: Spec) -> tuple[int, Kernel | None] | None:
    if _FROM_WORKER not in vars(spec):
        return None
    stage, kernel = vars(spec)[_FROM_WORKER]
    return stage, kernel and Kernel(*kernel)


def note_drafter(spec: Spec) -> None:
    vars(spec)[_OF_THE_DRAFTER] = True


def drafter_in(entries: Layers) -> frozenset[str]:
    return frozenset(layer for layer, entry in entries.items() if _OF_THE_DRAFTER in vars(spec_of(entry)))


def note_silence(reports: list[Layers]) -> None:
    """A worker that adds no notes has the patch off, and so would not adopt a new plan's blocks."""
    specs = [spec_of(entry) for report in reports for entry in report.values()]
    if not all(map(worker_note, specs)):
        for spec in specs:
            vars(spec)[_SILENT_WORKER] = True


def a_worker_is_silent(entries: Layers) -> bool:
    return any(_SILENT_WORKER in vars(spec_of(entry)) for entry in entries.values())


def mark_replanned(groups: list[Any]) -> None:
    for spec in all_specs_in(*groups):
        vars(spec)[_FROM_ENGINE] = True


def is_replanned(groups: list[Any]) -> bool:
    return any(_FROM_ENGINE in vars(spec) for spec in all_specs_in(*groups))
