"""`vllm-overlay demo`: kills an engine in the middle of a streamed answer, on stock and with the overlay."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

from vllm_overlay.cli import output
from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.proof.sandbox import sandboxed_environment
from vllm_overlay.settings import MASTER

_SERVER = "vllm_overlay_patches.fakes.reciting_server"
_SECONDS_TO_START, _SECONDS_FOR_A_TOKEN = 600, 120
_CHARACTERS_BEFORE_THE_KILL = 45
_OF_THE_OPERATOR = (MASTER, "VLLM_API_KEY")
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run() -> int:
    print("This is the installed `vllm serve`, with a script in place of the model, so it needs no GPU.")
    try:
        if not output.vllm_is_installed():
            raise Refusal(output.NO_VLLM)
        with tempfile.TemporaryDirectory(prefix="vllm-overlay-") as scratch, contextlib.ExitStack() as stack:
            print("Starting two servers on loopback, which takes up to a minute.", flush=True)
            stock, patched = (stack.enter_context(_serving(Path(scratch), each)) for each in (False, True))
            _show("Stock vLLM", stock)
            return int(not _show("With vllm-overlay", patched))
    except Refusal as refusal:
        output.complain(str(refusal))
        return 2


class _Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int, log: Path) -> None:
        self.process, self.url, self._log = process, f"http://127.0.0.1:{port}", log

    def wait_until_healthy(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not self.is_healthy():
            if self.process.poll() is not None or time.monotonic() > deadline:
                last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Refusal(f"the demonstration's server did not start: {last_line}")
            time.sleep(0.1)

    def is_healthy(self) -> bool:
        with contextlib.suppress(OSError), _direct.open(f"{self.url}/health", timeout=_SECONDS_FOR_A_TOKEN):
            return True
        return False

    def stream(self) -> Iterator[str]:
        body = json.dumps({"prompt": "Say:", "max_tokens": 400, "stream": True}).encode()
        request = urllib.request.Request(
            f"{self.url}/v1/completions", body, {"Content-Type": "application/json"}
        )
        with (
            contextlib.suppress(OSError, HTTPException),
            _direct.open(request, timeout=_SECONDS_FOR_A_TOKEN) as reply,
        ):
            for line in reply:
                if line.startswith(b"data: {"):
                    yield from (each["text"] for each in json.loads(line[6:]).get("choices", ()))

    def kill_the_engine(self) -> None:
        import psutil  # which vLLM brings

        for each in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "EngineCore" in " ".join(each.cmdline()):
                    each.kill()


def _show(title: str, server: _Server) -> bool:
    """Returns True if the client got the same answer as without the kill."""
    server.wait_until_healthy()
    undisturbed, received, killed_at, pause = "".join(server.stream()), "", None, 0.0
    print(f"\n{title}:\n  ", end="")
    last = time.monotonic()
    for text in server.stream():
        pause, last = max(pause, time.monotonic() - last), time.monotonic()
        print(text, end="", flush=True)
        received += text
        if killed_at is None and len(received) >= _CHARACTERS_BEFORE_THE_KILL:
            print("[kill -9 EngineCore]", end="", flush=True)
            server.kill_the_engine()
            killed_at = len(received)
    if killed_at and received == undisturbed and server.is_healthy():
        print(f"\n  The answer is whole after a pause of {pause:.1f} s, and the server is healthy.")
        return True
    state = "healthy" if server.is_healthy() else "down"
    print(f"\n  The client got {len(received)} of {len(undisturbed)} characters, and the server is {state}.")
    return False


@contextlib.contextmanager
def _serving(scratch: Path, with_the_overlay: bool) -> Iterator[_Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    sandbox = sandboxed_environment(scratch / str(port))
    environment = {name: value for name, value in sandbox.items() if not name.startswith(_OF_THE_OPERATOR)}
    environment[MASTER] = str(int(with_the_overlay))
    command = [sys.executable, "-m", _SERVER, "--host", "127.0.0.1", "--port", str(port)]
    with (log := scratch / f"{port}.log").open("wb") as file:
        process = subprocess.Popen(command, env=environment, stdout=file, stderr=file, start_new_session=True)
    try:
        yield _Server(process, port, log)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
