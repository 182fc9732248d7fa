"""What workers and the engine tell each other, riding on the layer specs that they already exchange.

A note is an attribute outside a spec's fields, so vLLM neither compares nor hashes it. It holds only
built-in types, so a process without the overlay can unpickle it.
"""

from typing import Any

from vllm_overlay_patches.kv_cache.planning.geometry import Kernel

_FROM_WORKER = "_overlay_stage_and_kernel"
_FROM_ENGINE = "_overlay_replanned"


def spec_of(entry: Any) -> Any:
    """Later releases describe a layer by a spec and a manager's settings; earlier ones by a spec alone."""
    return getattr(entry, "spec", entry)


def specs_in(group: Any) -> dict[str, Any]:
    holder = getattr(group, "kv_cache_spec", group)
    if hasattr(holder, "kv_cache_specs"):
        return dict(holder.kv_cache_specs)
    return dict.fromkeys(group.layer_names, holder)


def all_specs_of(group: Any) -> list[Any]:
    """Including those whose layers are all on other pipeline stages, if the group tells of them."""
    if hasattr(group, "distinct_specs"):
        return list(group.distinct_specs)
    return list(specs_in(group).values()) or (
        [group.kv_cache_spec] if hasattr(group, "kv_cache_spec") else []
    )


def whole_groups(cache: Any) -> list[Any]:
    """The groups of one stage's cache, in a form that has the other stages' specs too."""
    return list(getattr(cache, "global_kv_cache_groups", None) or cache.kv_cache_groups)


def is_recurrent(spec: Any) -> bool:
    return hasattr(spec, "shapes")


def note_worker(spec: Any, stage: int, kernel: Kernel | None) -> None:
    vars(spec)[_FROM_WORKER] = (stage, kernel and (kernel.sizes, kernel.multiples_of))


def worker_note(spec: Any) -> tuple[int, Kernel | None] | None:
    if _FROM_WORKER not in vars(spec):
        return None
    stage, kernel = vars(spec)[_FROM_WORKER]
    return stage, kernel and Kernel(*kernel)


def mark_replanned(groups: list[Any]) -> None:
    for group in groups:
        for spec in all_specs_of(group):
            vars(spec)[_FROM_ENGINE] = True


def is_replanned(groups: list[Any]) -> bool:
    return any(_FROM_ENGINE in vars(spec) for group in groups for spec in all_specs_of(group))
