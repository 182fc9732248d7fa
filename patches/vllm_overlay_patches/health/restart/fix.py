"""Connects the three kinds of process that take part in a restart.

The process that vLLM starts for EngineCore becomes its keeper, and forks the real engine. To vLLM, that
process never dies. Each API server keeps its sockets, and sends its requests to the new engine.
"""

import importlib
from contextvars import ContextVar
from typing import Any

from vllm_overlay import Proceed, Target, describe, noting, warning_instead
from vllm_overlay.callbacks import arguments_of
from vllm_overlay_patches.compat.front_end import is_front_end_in_rust
from vllm_overlay_patches.health.restart import coverage, hook_points, in_engine
from vllm_overlay_patches.hook_points.processes import ENGINE_PROCESS, NEW_ENGINES

_clients_can_replay: ContextVar[bool] = ContextVar("clients_can_replay", default=False)
_MAY_RESTART = "_overlay_may_restart"


def replay_in_api_servers(target: Target) -> None:
    target.around("AsyncLLM.from_vllm_config", _start_api_server, watch=False)
    client = target.at("vllm.v1.engine.core_client")
    hook_points.SEND_INPUT.around(client, _send_input)
    hook_points.GET_OUTPUT.around(client, lambda proceed, client: client._overlay_engines.receive(proceed))
    hook_points.CALL_UTILITY.around(client, _call_utility)


def allow_for_several_api_servers(target: Target) -> None:
    target.around("run_multi_api_server", _start_several_api_servers)


def tell_engines(target: Target) -> None:
    NEW_ENGINES.around(target, _launch)


def keep_engines(target: Target) -> None:
    ENGINE_PROCESS.around(target, _run_engine)
    in_engine.wrap_the_engine(target)


def survive_stat_loggers(target: Target) -> None:
    target.around("StatLoggerManager.record", _record, watch=False)


def _start_api_server(proceed: Proceed[Any]) -> Any:
    front_end = noting(_clients_can_replay, True, proceed)
    if not coverage.obstacle_in(front_end.vllm_config):
        importlib.import_module(f"{__package__}.engines").follow(front_end)
    return front_end


def _start_several_api_servers(proceed: Proceed[None]) -> None:
    noting(_clients_can_replay, not is_front_end_in_rust(), proceed)


def _launch(proceed: Proceed[None], _: object, vllm_config: Any) -> None:
    """The mark travels with the config. It is then removed, since vLLM's `replace` rejects unknown fields."""
    vars(vllm_config)[_MAY_RESTART] = _clients_can_replay.get()
    try:
        proceed()
    finally:
        del vars(vllm_config)[_MAY_RESTART]


def _run_engine(proceed: Proceed[None]) -> None:
    _, named = arguments_of(proceed)
    config = named.get("vllm_config")
    if getattr(config, "__dict__", {}).pop(_MAY_RESTART, False):
        obstacle = coverage.obstacle_in(config) or coverage.obstacle_to_forking()
        if not obstacle:
            try:
                keeper = importlib.import_module(f"{__package__}.keeper")
                keeping = keeper.Keeper(proceed, config, named.get("dp_rank", 0))
            except Exception as error:  # as in a sandbox that lacks a system call
                obstacle = f"its keeper could not be set up: {describe(error)}"
            else:
                raise SystemExit(keeping.run())
        in_engine.go_without_a_keeper(obstacle)
    proceed()


def _send_input(proceed: Proceed[Any], client: Any, request_type: Any, request: Any, engine: Any) -> Any:
    if request_type.name != "ADD":
        return proceed()
    return client._overlay_engines.add(request, engine or client.core_engine)


def _call_utility(proceed: Proceed[Any], client: Any, method: str, engine: bytes) -> Any:
    return client._overlay_engines.by_identity[engine].call(proceed, method)


def _record(proceed: Proceed[None]) -> None:
    """On stock, an error here ends the output handler, and with it every request and the server."""
    try:
        proceed()
    except Exception:
        with warning_instead("a step's statistics were not recorded"):
            raise
