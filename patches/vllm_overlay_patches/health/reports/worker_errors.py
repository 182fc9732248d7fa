"""EngineCore hears only the text of one worker's error, so each worker also leaves its own for the report."""

import json
import logging
import time
from typing import Any

from vllm_overlay import Target, warning_instead
from vllm_overlay_patches.health import log, shared_files
from vllm_overlay_patches.health.reports import errors
from vllm_overlay_patches.hook_points.processes import NEW_WORKER, WORKER_LOOP

_PURPOSE = "errors"
_MOST_BYTES = 1 << 20
_SECONDS_OF_INTEREST = 360
"""An engine waits 300 s for a worker that has failed alone."""


class _Keeper(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with warning_instead("a report will lack a worker's error"):
            if record.exc_info and record.exc_info[1] and (file := shared_files.accept(_PURPOSE)):
                with file:
                    if len(shared_files.contents(file)) > _MOST_BYTES:
                        file.truncate(0)
                    entry = [time.time(), errors.chain(record.exc_info[1], log.this_process())]
                    file.write(json.dumps(entry).encode() + b"\n")


def hear_of_workers_errors(target: Target) -> None:
    logger = target.get("logger")
    # This is added no earlier, since a worker may reconfigure its logging as it starts.
    WORKER_LOOP.before(target, lambda: logger.addHandler(_Keeper(logging.ERROR)))
    NEW_WORKER.after(target, _offer_room)


def take_first() -> list[dict[str, Any]]:
    """Returns the earliest worker error that is not in a report yet, with its causes."""
    entries: list[Any] = []
    for file in shared_files.offered(_PURPOSE).values():
        entries += map(json.loads, shared_files.contents(file).split(b"\n")[:-1])
        file.truncate(0)
    recent = [entry for entry in entries if time.time() - entry[0] < _SECONDS_OF_INTEREST]
    return list(min(recent, key=lambda entry: entry[0])[1]) if recent else []


def _offer_room(handle: Any) -> None:
    with warning_instead("a report will lack a worker's error"):
        shared_files.offer(handle.proc, _PURPOSE)
