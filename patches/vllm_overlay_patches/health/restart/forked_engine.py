"""The keeper's handle on one engine process, from its fork until all its processes are gone."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from vllm_overlay_patches.health.death import children
from vllm_overlay_patches.health.reports.fix import prepare_for
from vllm_overlay_patches.health.restart import messages, processes, weights
from vllm_overlay_patches.health.restart.signals import Signals


class ForkedEngine:
    def __init__(self, run: Callable[[Connection], None], config: Any, signals: Signals) -> None:
        self.began = time.monotonic()
        self.ready: messages.Ready | None = None
        self.cause: str | None = None
        """The cause of its death, if that is known before its process has ended."""
        self.on_trial = ""
        self.unrestartable: str | None = None
        self.adapters: dict[int, weights.Files | None] = {}
        self.other_messages: list[object] = []
        """These are for engine-standby."""
        self.spared: set[int | None] = set()
        """The pids of the keeper's children that belong to another engine."""
        self._shared_memory: set[Path] = set()
        self.pipe, theirs = multiprocessing.Pipe()
        # `theirs` stays open here too, so that the pipe is never at its end while the keeper waits on it.
        self._theirs = theirs
        start_method = multiprocessing.get_start_method()

        def become_the_engine() -> None:
            signals.restore()
            processes.die_with_the_parent()
            multiprocessing.set_start_method(start_method, force=True)  # a forked process defaults to "fork"
            self.pipe.close()
            theirs.recv()
            run(theirs)

        name = multiprocessing.current_process().name
        self.process = multiprocessing.get_context("fork").Process(target=become_the_engine, name=name)
        with signals.held_back():
            self.process.start()
        children.adopt(self.process)
        prepare_for([self.process], config)
        self.pipe.send("The files for the engine's last words and last steps are now there.")

    def read_messages(self) -> None:
        while self.pipe.poll():
            match message := self.pipe.recv():
                case messages.Ready():
                    self.ready = message
                    self.note_shared_memory()
                case messages.Dying(cause):
                    self.cause = self.cause or cause
                case messages.OnTrial(fingerprint):
                    self.on_trial = fingerprint
                case messages.Unrestartable(reason):
                    self.unrestartable = reason
                case messages.Adapter(lora_id, path):
                    self.adapters[lora_id] = weights.Files(path) if path else None
                case _:
                    self.other_messages.append(message)

    def note_shared_memory(self) -> None:
        self._shared_memory |= processes.shared_memory_in_use(processes.descendants(self.spared))

    def end(self) -> bool:
        """Returns False if one of its processes cannot be ended."""
        self.note_shared_memory()
        are_all_gone = processes.end_all(self.process, self.spared)
        self.read_messages()
        processes.remove_shared_memory(self._shared_memory)
        self.pipe.close()
        self._theirs.close()
        return are_all_gone
