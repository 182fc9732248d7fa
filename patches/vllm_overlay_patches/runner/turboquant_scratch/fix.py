"""The workspace is locked after a warmup that may not have decoded, and CUDA graphs keep it from growing."""

import math
from typing import Any

import torch

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import runner as probes

_ALIGNMENT = 256


class _Lender:
    """The workspace manager as TurboQuant sees it. It allocates what the locked workspace cannot hold."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def get_simultaneous(self, *wanted: tuple[tuple[int, ...], torch.dtype]) -> list[torch.Tensor]:
        manager = self._manager
        needed = sum(
            -(-math.prod(shape) * kind.itemsize // _ALIGNMENT) * _ALIGNMENT for shape, kind in wanted
        )
        if manager.is_locked() and needed > min(
            map(manager._workspace_size_bytes, manager._current_workspaces)
        ):
            return [torch.empty(shape, dtype=kind, device=manager._device) for shape, kind in wanted]
        return list(manager.get_simultaneous(*wanted))


def lend_scratch(target: Target) -> None:
    probes.grows_a_locked_workspace.require(target)
    target.after("current_workspace_manager", lambda manager: _Lender(manager))
