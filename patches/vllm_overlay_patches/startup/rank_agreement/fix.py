"""Compares the ranks' overlays. It adds no collective: a rank without the overlay would not join it."""

import importlib
import time
from typing import Any

from vllm_overlay import Function, Proceed, StrictModeError, Target, warn_once, warning_instead
from vllm_overlay.settings import STRICT, read_settings
from vllm_overlay_patches.startup.rank_agreement import identity

_FAILED = "rank-agreement could not compare the ranks"
_KEY = "vllm_overlay/rank/{}"
# Forming the group has waited for every rank, unless gloo is set to connect lazily.
_SECONDS_FOR_LATECOMERS = 3.0


def compare_ranks(target: Target) -> None:
    target.around("init_world_group", _through_the_store)


def compare_actors_with_engine(target: Target) -> None:
    target.after("Executor.__init__", _ask_actors)


def _through_the_store(form_group: Proceed[object], ranks: list[int]) -> object:
    if len(ranks) < 2:
        return form_group()
    store = None
    with warning_instead(_FAILED):
        distributed = importlib.import_module("torch.distributed.distributed_c10d")
        rank, store = distributed.get_rank(), distributed._get_default_store()
        store.set(_KEY.format(rank), identity.own())
    group = form_group()
    if store is not None:
        with warning_instead(_FAILED):
            stated = _read(store, ranks)
            _report(identity.disagreement(stated), speak=rank == min(filter(stated.get, stated)))
    return group


def _read(store: Any, ranks: list[int]) -> dict[int, identity.Identity | None]:
    keys = {rank: _KEY.format(rank) for rank in ranks}
    deadline = time.monotonic() + _SECONDS_FOR_LATECOMERS
    while not store.check(list(keys.values())):
        if time.monotonic() > deadline:
            keys = {rank: key for rank, key in keys.items() if store.check([key])}
        time.sleep(0.05)
    stated = map(identity.parse, store.multi_get(list(keys.values())))
    return dict.fromkeys(ranks) | dict(zip(keys, stated, strict=True))


def _ask_actors(_: None, executor: Any) -> None:
    # Only on Ray can the engine be on a machine of its own, where the ranks' comparison leaves it out.
    if getattr(executor, "uses_ray", False):
        with warning_instead(_FAILED):
            answers = executor.collective_rpc(_question(identity.__name__))
            stated = {rank: said and identity.parse(said) for rank, said in answers}
            _report(identity.disagreement(stated, engine=identity.parse(identity.own())), speak=True)


def _question(module: str) -> Function:
    """A nested function is pickled by value, so a Ray actor without the overlay can run it."""

    def ask(worker: Any) -> tuple[int, str | None]:
        import sys

        found = sys.modules.get(module)
        return worker.rank, found.own() if found else None

    return ask


def _report(disagreement: str | None, speak: bool) -> None:
    if disagreement and read_settings().strict:
        raise StrictModeError(f"{STRICT} is set and {disagreement}")
    if disagreement and speak:
        warn_once(disagreement)
