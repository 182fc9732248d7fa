"""The API server's handle on an engine process that was started before vLLM asked for one."""

import contextlib
import os
import re
import resource
import signal
import sys
from collections.abc import Sequence
from multiprocessing import connection, reduction, spawn, util
from pathlib import Path

_PROGRAM = "import sys; sys.path[:] = {path!r}; from {module} import wait_for_handover as w; exec(w({pipe}))"
_LIMITS = {getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")}
_INHERITED = r"^(?:Umask|Uid|Gid|Groups|SigBlk|Cpus_allowed|Mems_allowed):.*"


class Unfit(Exception):
    pass


class EarlyProcess:
    def __init__(self, modules: Sequence[str]) -> None:
        self._interpreter = spawn.get_command_line()[:-3]  # less "-c", a program and its argument
        self._inheritance = _inheritance()
        self._pipe, theirs = connection.Pipe()
        with theirs:
            module = f"{__package__}.prestarted_engine"
            program = _PROGRAM.format(path=sys.path, module=module, pipe=theirs.fileno())
            command = [*self._interpreter, "-c", program]
            self.pid: int = util.spawnv_passfds(command[0], command, [theirs.fileno()])  # type: ignore[arg-type]
        self._pipe.send((sys.argv, dict(os.environ), modules))

    def take_over(self, command: Sequence[str | bytes], descriptors: Sequence[int]) -> None:
        """Waits for the process's imports, and has it go on as if just spawned with this command."""
        if list(command[:-2]) != [*self._interpreter, "-c"]:
            raise Unfit("another program is to start the engine")
        if _inheritance() != self._inheritance:
            raise Unfit("the front end has changed what a new process inherits")
        limits = {each: resource.getrlimit(each) for each in _LIMITS}  # vLLM raises that on open files
        try:
            with contextlib.suppress(BrokenPipeError):  # it may have left its reason
                self._pipe.send((command[-2:], dict(os.environ), limits, list(descriptors)))
            if objection := self._pipe.recv():
                raise Unfit(objection)
            for descriptor in descriptors:
                reduction.send_handle(self._pipe, descriptor, self.pid)
        except (EOFError, OSError) as error:
            raise Unfit("it is gone") from error
        self._pipe.close()

    def dismiss(self) -> None:
        self._pipe.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


def _inheritance() -> object:
    status = re.findall(_INHERITED, Path("/proc/thread-self/status").read_text(), re.MULTILINE)
    streams = [os.fstat(number).st_ino for number in (1, 2)]
    return status, streams, os.getcwd(), os.getpgrp(), os.getpriority(os.PRIO_PROCESS, 0)
