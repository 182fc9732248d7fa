"""Turns a damaged entry into a miss. Triton then compiles it again, and overwrites it."""

import contextlib
import os
from contextvars import ContextVar
from typing import Any

from vllm_overlay import Target, warn_once
from vllm_overlay.target import Function
from vllm_overlay_patches.startup.triton_cache import damage, repair

_TURN = "_vllm_overlay_turn"

# While this is a list, a hit is returned unchecked, and noted in it.
_unchecked_hits: ContextVar[list[str] | None] = ContextVar("unchecked_hits", default=None)


def rebuild_damaged_entries(target: Target) -> None:
    target.wrap("FileCacheManager.get_group", _checked_group, ["self", "filename"])
    target.wrap("FileCacheManager.put_group", _ending_the_turn, ["self", "filename"])
    target.wrap("FileCacheManager.get_file", _checked_file, ["self", "filename"])


def check_hits_once_loaded(target: Target) -> None:
    """Triton reads the whole entry anyway, so judging what it has read costs a sound cache no file access."""

    def checked(stock_compile: Function) -> Function:
        def compile_kernel(*args: Any, **kwargs: Any) -> Any:
            hits: list[str] = []
            noting = _unchecked_hits.set(hits)
            try:
                kernel = stock_compile(*args, **kwargs)
                if not hits or damage.binaries_are_whole(getattr(kernel, "asm", {})):
                    return kernel
            except Exception:
                if not hits:
                    raise
            finally:
                _unchecked_hits.reset(noting)
            # This time the files are examined. An error that damage does not explain comes again.
            return stock_compile(*args, **kwargs)

        return compile_kernel

    target.wrap("compile", checked)


def _checked_group(stock_get: Function) -> Function:
    def get_group(self: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        if (hits := _unchecked_hits.get()) is not None:
            with contextlib.suppress(Exception):  # examined below
                if filename in (group := stock_get(self, filename, *args, **kwargs) or {}):
                    hits.append(filename)
                    return group
        if _is_cache(self) and (problem := damage.in_entry(self.cache_dir, filename)):
            remedy = _make_writable(self)
            turn = repair.Turn(self.cache_dir)
            if damage.in_entry(self.cache_dir, filename) or not self.has_file(f"__grp__{filename}"):
                _warn(problem, remedy)
                setattr(self, _TURN, turn)
                return None
            turn.end()  # it has been rebuilt meanwhile
        return stock_get(self, filename, *args, **kwargs)

    return get_group


def _ending_the_turn(stock_put: Function) -> Function:
    def put_group(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock_put(self, *args, **kwargs)
        finally:
            if turn := vars(self).pop(_TURN, None):
                turn.end()

    return put_group


def _checked_file(stock_get: Function) -> Function:
    """Autotuning results and compiled launchers are single files."""

    def get_file(self: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        path = stock_get(self, filename, *args, **kwargs)
        if path and _is_cache(self) and (problem := damage.in_file(path)):
            remedy = _make_writable(self)
            path = stock_get(self, filename, *args, **kwargs)
            if not path or damage.in_file(path):
                _warn(problem, remedy)
                return None
        return path

    return get_file


def _is_cache(manager: Any) -> bool:
    """The same class also reads the kernels that a user overrides, and takes no lock path for those."""
    return bool(getattr(manager, "lock_path", None) and getattr(manager, "cache_dir", None))


def _make_writable(manager: Any) -> str:
    if repair.can_write_to(manager.cache_dir):
        return "It is being rebuilt"
    manager.cache_dir = repair.spare_folder(os.path.basename(manager.cache_dir))
    return "The cache cannot be written to, so each process rebuilds it in a temporary folder"


def _warn(problem: str, remedy: str) -> None:
    warn_once(f"an entry of Triton's cache is damaged: {problem}. {remedy}")
