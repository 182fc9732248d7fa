"""Runs in the keeper. It holds the shared GPU memory's descriptors, and keeps one standby warmed up."""

import contextlib
import math
import multiprocessing.util
import socket
import time
from functools import partial

import psutil

from vllm_overlay_patches.common import cgroup
from vllm_overlay_patches.health import log
from vllm_overlay_patches.health.death import children
from vllm_overlay_patches.health.restart import processes, standbys
from vllm_overlay_patches.health.restart.forked_engine import ForkedEngine
from vllm_overlay_patches.health.restart.keeper import Keeper
from vllm_overlay_patches.health.restart.notices import Notice
from vllm_overlay_patches.health.standby import coverage, descriptors, in_engine, messages

SECONDS_BEFORE_WARMING = 3.0
"""An engine that has just begun to serve has the machine to itself for this long, to replay its requests."""


class Standby(standbys.NoStandby):
    def __init__(self, keeper: Keeper) -> None:
        super().__init__(keeper)
        self._obstacle = coverage.obstacle_in(keeper.config)
        self._ranks: list[messages.Rank] = []
        """What the last engine that loaded its own weights has left. It is empty if no standby can start."""
        self._engine: ForkedEngine | None = None
        self._is_ready = False
        self._measures: tuple[str, ...] = ()
        self._said: set[str] = set()
        self._inbox, self._outbox = socket.socketpair(type=socket.SOCK_SEQPACKET)
        multiprocessing.util.get_temp_dir()  # or each killed engine would leave a folder of its own

    def next_engine(self, notice: Notice) -> ForkedEngine:
        if self._obstacle:
            return self.keeper.fork(partial(in_engine.go_without, self._obstacle))
        self.deadline = math.inf
        # One that is still warming up is further along than a new engine would be.
        if (standby := self._engine) and self._measures == notice.measures and not self._failure(standby):
            self._engine, self._is_ready = None, False
            standby.began, standby.spared = time.monotonic(), set()
            standby.pipe.send(notice)
            log.logger.warning("vllm-overlay: the standby of engine %d takes over", self.keeper.rank)
            return standby
        self.dismiss()
        descriptors.close(descriptors.receive(self._inbox))  # those of an engine that died as it sent them
        self._measures = notice.measures
        return self.keeper.fork(partial(in_engine.take_role, messages.Role(), self._outbox))

    def descriptors(self) -> list[int]:
        return [self._engine.pipe.fileno()] if self._engine else []

    def tend(self, serving: ForkedEngine, is_stopping: bool) -> None:
        if is_stopping:
            return self.dismiss()
        reason = self._read(serving) or (self._watch(self._engine) if self._engine else None)
        if not reason and not self._engine and time.monotonic() >= self.deadline:
            reason = self._start(serving)
        if reason:
            self._give_up(reason, serving)

    def dismiss(self) -> None:
        """Also lets go of the GPU memory, which is freed once the serving engine has gone too."""
        if standby := self._engine:
            standby.end()
            with contextlib.suppress(ValueError):  # its process could not be ended
                standby.process.close()
        descriptors.close(each for rank in self._ranks for each in rank.descriptors)
        self._engine, self._is_ready, self._ranks, self.deadline = None, False, [], math.inf

    def _read(self, serving: ForkedEngine) -> str | None:
        while serving.other_messages:
            match serving.other_messages.pop(0):
                case messages.Loaded(ranks):
                    self._ranks = descriptors.dealt_to(ranks, descriptors.receive(self._inbox))
                case messages.Serving() if self._ranks:
                    self.deadline = time.monotonic() + SECONDS_BEFORE_WARMING
                case messages.Declined(reason):
                    return reason
        return None

    def _start(self, serving: ForkedEngine) -> str | None:
        if serving.unrestartable:  # it is paused, and may be resumed
            self.deadline = time.monotonic() + SECONDS_BEFORE_WARMING
            return None
        if obstacle := self.keeper.obstacle(serving) or _lack_of_host_memory():
            return obstacle
        others: set[int | None] = {each.pid for each in psutil.Process().children()}
        self._engine = self.keeper.fork(
            partial(in_engine.take_role, messages.Role(self._ranks), self._outbox)
        )
        self._engine.spared, serving.spared = others, {self._engine.process.pid}
        self.deadline = time.monotonic() + self.keeper.seconds_to_start
        return None

    def _watch(self, standby: ForkedEngine) -> str | None:
        if failure := self._failure(standby):
            return failure
        if not self._is_ready and any(isinstance(each, messages.WarmedUp) for each in standby.other_messages):
            self._is_ready, self.deadline = True, math.inf
            standby.note_shared_memory()
            seconds, rank = time.monotonic() - standby.began, self.keeper.rank
            log.logger.info("vllm-overlay: the standby of engine %d is ready after %.1f s", rank, seconds)
            self.keeper.announce_standby(is_ready=True)
        if time.monotonic() >= self.deadline:
            return f"the standby was not ready within {self.keeper.seconds_to_start:.0f} s"
        return None

    def _failure(self, standby: ForkedEngine) -> str | None:
        exit_code = standby.process.exitcode
        standby.read_messages()
        for message in standby.other_messages:
            if isinstance(message, messages.Declined):
                return message.reason
        return None if exit_code is None else f"the standby {children.how_it_ended(exit_code)}"

    def _give_up(self, reason: str, serving: ForkedEngine) -> None:
        """The engine that follows a plain restart tries again."""
        was_ready = self._is_ready
        self.dismiss()
        serving.spared = set()
        if was_ready:
            self.keeper.announce_standby(is_ready=False)
        if reason not in self._said:
            self._said.add(reason)
            log.logger.warning("vllm-overlay: engine %d has no standby, because %s", self.keeper.rank, reason)


def _lack_of_host_memory() -> str | None:
    """The kernel's OOM killer might choose the serving engine."""
    needed = 0
    for process in processes.descendants():
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            needed += memory.rss - memory.shared
    if needed > (spare := cgroup.spare_bytes()):
        return f"it needs {needed / 2**30:.1f} GiB of host memory, and {spare / 2**30:.1f} GiB are free"
    return None
