"""The program that runs LLVM's code generator: `python -S generator.py SOCKET LIBTRITON`.

It loads Triton's compiled library and nothing else. Its standard input is a pipe that only its parent holds.
"""

import fcntl
import importlib.util
import marshal
import os
import select
import signal
import socket
import sys
from typing import Any

LEFT_TO_THE_SERVER = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
"""These reach a whole process group. This process stays in the server's, as `vllm snapshot` requires."""
_LENGTH_BYTES = 8


def send(connection: socket.socket, message: Any) -> None:
    body = marshal.dumps(message)
    connection.sendall(len(body).to_bytes(_LENGTH_BYTES, "big") + body, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> Any:
    length = int.from_bytes(_read(connection, _LENGTH_BYTES), "big")
    return marshal.loads(_read(connection, length))


def _read(connection: socket.socket, length: int) -> bytearray:
    received = bytearray()
    while len(received) < length:
        if not (part := connection.recv(min(length - len(received), 1 << 20))):
            raise EOFError
        received += part
    return received


def _die_with_parent() -> None:
    """The kernel sends SIGIO when the pipe closes, even while LLVM is busy.

    PR_SET_PDEATHSIG would also fire when the thread that started this process ends.
    """
    for each in LEFT_TO_THE_SERVER:
        signal.signal(each, signal.SIG_IGN)
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:
        sys.exit()


def _load(path: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location("triton._C.libtriton", path)
    library = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(library)
    library.llvm.init_targets()
    return library


def _serve(connection: socket.socket, library: Any) -> None:
    send(connection, "ready")
    while True:
        variables, arguments = receive(connection)
        if variables != dict(os.environb):  # LLVM's switches are read from here at each call
            os.environb.clear()
            os.environb.update(variables)
        try:
            if arguments[1].startswith("nvptx"):
                library.nvidia.set_short_ptr()  # process-wide, and set by the stage before this one
            code = library.llvm.translate_to_asm(*arguments)
        except Exception:
            code = None
        send(connection, code)


if __name__ == "__main__":
    _die_with_parent()
    _serve(socket.socket(fileno=int(sys.argv[1])), _load(sys.argv[2]))
