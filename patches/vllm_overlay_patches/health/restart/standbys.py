"""Where a keeper gets its next engine from. Without engine-standby, it forks one when it needs it."""

import math
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm_overlay_patches.health.restart.forked_engine import ForkedEngine
    from vllm_overlay_patches.health.restart.keeper import Keeper
    from vllm_overlay_patches.health.restart.notices import Notice


class NoStandby:
    def __init__(self, keeper: "Keeper") -> None:
        self.keeper = keeper
        self.deadline = math.inf
        """The time, by `time.monotonic`, at which `tend` must be called even if nothing has happened."""

    def next_engine(self, notice: "Notice") -> "ForkedEngine":
        """All the processes of the last engine are gone. The next one sends `notice` once it is ready."""
        return self.keeper.fork()

    def descriptors(self) -> list[int]:
        """Returns the further descriptors that wake the keeper."""
        return []

    def tend(self, serving: "ForkedEngine", is_stopping: bool) -> None:
        """The keeper calls this each time that it wakes."""

    def dismiss(self) -> None:
        """Ends the standby's processes."""


kind: ContextVar[type[NoStandby]] = ContextVar("kind_of_standby", default=NoStandby)
