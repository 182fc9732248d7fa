"""vLLM's real web application over a fake model. Requests are function calls, and no port is opened."""

import asyncio
import contextlib
import importlib
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from unittest import mock

import httpx

from vllm_overlay import Fault
from vllm_overlay_patches.compat.code import takes
from vllm_overlay_patches.fakes import require

MODEL = "served"
GREETING = {"role": "user", "content": "Hi"}


def found_in(name: str, *modules: str) -> Any:
    for module in modules:
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(f"vllm.{module}"), name)
    return require(False, f"{name} that the fake knows")


def arguments_of(*flags: str) -> Any:
    make_parser = found_in(
        "make_arg_parser", *(f"entrypoints.{each}.cli_args" for each in ("common", "launchers", "openai"))
    )
    parser = make_parser(found_in("FlexibleArgumentParser", "utils.argparse_utils")())
    arguments = parser.parse_args(["--served-model-name", MODEL, *flags])
    vars(arguments).update(enable_scale_out=True)
    return arguments


def _app(arguments: Any, *model_config: object) -> Any:
    build = found_in("build_app", "entrypoints.launchers.app", "entrypoints.openai.api_server")
    require(takes(build, "model_config"), "web application that the fake knows")
    return build(arguments, ("generate",), *model_config)


def warm_up() -> None:
    with contextlib.suppress(Exception):  # a case reports it
        _app(arguments_of())


async def application(front_end: Any, arguments: Any) -> Any:
    initialise = found_in(
        "init_app_state", "entrypoints.launchers.api_server.app_state", "entrypoints.openai.api_server"
    )
    app = _app(arguments, front_end.model_config)
    arguments.model, app.state.server = front_end.model_config.model, mock.Mock()
    await initialise(front_end, app.state, arguments, ("generate",))
    return app


def client_of(app: Any) -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")


@contextlib.asynccontextmanager
async def client(*flags: str) -> AsyncIterator[Any]:
    """It raises any exception that leaves the application, for which uvicorn would close the connection."""
    served, arguments = importlib.import_module(f"{__package__}.served"), arguments_of(*flags)
    async with served.serving() as front_end, client_of(await application(front_end, arguments)) as http:
        yield http


def session(
    conversation: Callable[..., Awaitable[None]], *arguments: object, flags: tuple[str, ...] = ()
) -> None:
    """Runs a case. `conversation` is called with a client and the arguments."""

    async def run() -> None:
        async with client(*flags) as http:
            await conversation(http, *arguments)

    asyncio.run(run())


async def post(http: Any, route: str, **body: object) -> tuple[int, Any]:
    """Returns the status and the reply, or 0 and the exception if the connection would be dropped."""
    try:
        reply = await http.post(route, json={"model": MODEL, **body})
    except Exception as error:
        traceback.print_exc()  # as uvicorn does
        return 0, repr(error)
    return reply.status_code, reply.json() if "json" in reply.headers["content-type"] else reply.text


async def is_served(http: Any, route: str = "/v1/chat/completions", **body: object) -> None:
    """This serves as a control."""
    status, reply = await post(http, route, **(body or {"messages": [GREETING], "max_tokens": 1}))
    if status != 200:
        raise Fault(f"an ordinary request gets {status}: {reply}")


async def is_refused(http: Any, route: str, field: str, body: dict[str, object]) -> None:
    status, reply = await post(http, route, **body)
    if status == 200:
        raise Fault(f"a request with {field} is served")
    if status != 400 or field not in reply["error"]["message"]:
        raise RuntimeError(f"it gets {status}: {reply}")


async def within_a_request(work: Callable[[], Awaitable[object]]) -> None:
    """Runs `work` inside all the application's middleware, with no engine, and passes on its exception."""

    async def route() -> None:
        try:
            await work()
        except Exception as error:
            errors.append(error)

    app, errors = _app(arguments_of()), list[Exception]()
    app.add_api_route("/work", route, methods=["POST"])
    async with client_of(app) as http:
        (await http.post("/work")).raise_for_status()
    if errors:
        raise errors[0]
