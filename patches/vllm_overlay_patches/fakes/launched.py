"""`vllm serve`'s own command and HTTP launcher around the fake model, with no routes."""

import argparse
import asyncio
import contextlib
import importlib
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from unittest import mock

from fastapi import FastAPI
from vllm.entrypoints.cli import serve

from vllm_overlay.modules import locate
from vllm_overlay_patches.fakes import served

_MOVED = "vllm.entrypoints.launchers.launcher"
launcher = importlib.import_module(_MOVED if locate(_MOVED) else "vllm.entrypoints.launcher")


class _NoFlags(argparse.Namespace):
    def __getattr__(self, name: str) -> None:
        return None


@contextlib.asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    del app.state  # as vLLM's does


def exit_status(scenario: Callable[[Any], Awaitable[object]], **options: Any) -> object:
    """Returns the exit status of a server. `scenario` gets its `AsyncLLM`, and must make it end."""

    async def run_server(_: object) -> None:
        async with served.serving(**options) as front_end:
            app = FastAPI(lifespan=_lifespan)
            app.state.engine_client = front_end
            playing = asyncio.create_task(_play(scenario, app))
            # After the fork, or the engine would hold it too.
            with socket.create_server(("127.0.0.1", 0)) as listener:
                host, port = listener.getsockname()
                ending = await launcher.serve_http(app, listener, host=host, port=port)
            playing.cancel()
        await ending

    try:
        with mock.patch.object(serve, "run_server", run_server):
            serve.ServeSubcommand.cmd(_NoFlags(api_server_count=1))
    except SystemExit as ending:
        return ending.code
    return 0


async def _play(scenario: Callable[[Any], Awaitable[object]], app: Any) -> None:
    while not getattr(getattr(app.state, "server", None), "started", False):
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.3)  # some releases take over the signals only now
    server, front_end = app.state.server, app.state.engine_client
    await asyncio.gather(scenario(front_end), return_exceptions=True)
    for _ in range(100):  # as a route does after an error. vLLM's own watch takes 5 s
        launcher.terminate_if_errored(server, front_end)
        await asyncio.sleep(0.05)
    signal.raise_signal(signal.SIGTERM)
