"""Turns a damaged entry into a miss. Triton then compiles it again, and overwrites it."""

import contextlib
import os
from contextvars import ContextVar
from typing import Any

from vllm_overlay import Proceed, Target, noting, warn_once
from vllm_overlay_patches.startup.triton_cache import damage, repair

_TURN = "_vllm_overlay_turn"

# While this is a list, a hit is returned unchecked, and noted in it.
_unchecked_hits: ContextVar[list[str] | None] = ContextVar("unchecked_hits", default=None)


def rebuild_damaged_entries(target: Target) -> None:
    # Subclasses are not watched, since a user's own cache manager works alongside this one.
    target.around("FileCacheManager.get_group", _checked_group, watch=False)
    target.around("FileCacheManager.put_group", _ending_the_turn, watch=False)
    target.around("FileCacheManager.get_file", _checked_file, watch=False)


def check_hits_once_loaded(target: Target) -> None:
    target.around("compile", _checked_kernel)


def _checked_kernel(compile_kernel: Proceed[object]) -> object:
    """Triton reads the whole entry anyway, so checking what it has read costs no further file access."""
    hits: list[str] = []
    try:
        kernel = noting(_unchecked_hits, hits, compile_kernel)
        if not hits or damage.binaries_are_whole(getattr(kernel, "asm", {})):
            return kernel
    except Exception:
        if not hits:
            raise
    # This time the files are examined. An error that damage does not explain comes again.
    return compile_kernel()


def _checked_group(get: Proceed[dict[str, str] | None], manager: Any, filename: str) -> object:
    if (hits := _unchecked_hits.get()) is not None:
        with contextlib.suppress(Exception):  # examined below
            if filename in (group := get() or {}):
                hits.append(filename)
                return group
    if _is_cache(manager) and (problem := damage.in_entry(manager.cache_dir, filename)):
        remedy = _make_writable(manager)
        turn = repair.Turn(manager.cache_dir)
        if damage.in_entry(manager.cache_dir, filename) or not manager.has_file(f"__grp__{filename}"):
            _warn(problem, remedy)
            setattr(manager, _TURN, turn)
            return None
        turn.end()  # it has been rebuilt meanwhile
    return get()


def _ending_the_turn(put: Proceed[object], manager: object) -> object:
    try:
        return put()
    finally:
        if turn := vars(manager).pop(_TURN, None):
            turn.end()


def _checked_file(get: Proceed[str | None], manager: object) -> str | None:
    """Autotuning results and compiled launchers are single files."""
    path = get()
    if path and _is_cache(manager) and (problem := damage.in_file(path)):
        remedy = _make_writable(manager)
        if not (path := get()) or damage.in_file(path):
            _warn(problem, remedy)
            return None
    return path


def _is_cache(manager: object) -> bool:
    """The same class also reads the kernels that a user overrides, and takes no lock path for those."""
    return bool(getattr(manager, "lock_path", None) and getattr(manager, "cache_dir", None))


def _make_writable(manager: Any) -> str:
    if repair.can_write_to(manager.cache_dir):
        return "It is being rebuilt"
    manager.cache_dir = repair.spare_folder(os.path.basename(manager.cache_dir))
    return "The cache cannot be written to, so each process rebuilds it in a temporary folder"


def _warn(problem: str, remedy: str) -> None:
    warn_once(f"an entry of Triton's cache is damaged: {problem}. {remedy}")
