"""Runs in an engine. A standby stops at the end of `EngineCore.__init__`, before it opens its sockets."""

import dataclasses
import importlib
import os
import pickle
import socket
from multiprocessing import resource_sharer
from multiprocessing.connection import wait
from typing import Any, NoReturn

from vllm_overlay import Proceed, describe
from vllm_overlay_patches.common import exemptions
from vllm_overlay_patches.health import log, shared_files
from vllm_overlay_patches.health.death import children
from vllm_overlay_patches.health.restart import in_engine as restart
from vllm_overlay_patches.health.restart import utilities
from vllm_overlay_patches.health.standby import coverage, descriptors, in_worker, messages

PATCH = "engine-standby"
_LONGEST_REASON = 300


@dataclasses.dataclass
class _Part:
    role: messages.Role
    outbox: socket.socket
    clients: set[int] = dataclasses.field(default_factory=set)
    """The API servers that have reached this engine."""
    has_writable_weights: bool = False


# Like engine-restart's link, these are set in the forked process before its one engine is constructed.
_part: _Part | None = None
_obstacle = coverage.WITHOUT_RESTART


def take_role(role: messages.Role, outbox: socket.socket) -> None:
    global _part
    _part = _Part(role, outbox)


def go_without(obstacle: str) -> None:
    global _obstacle
    _obstacle = obstacle


def start(proceed: Proceed[None], engine: Any, vllm_config: Any) -> None:
    if _part is None:
        proceed()
        exemptions.of(engine)[PATCH] = _obstacle
        if not (restart.link and restart.link.notice.deaths):
            log.logger.warning("vllm-overlay: %s is off for this engine: %s", PATCH, _obstacle)
        return
    if getattr(vllm_config.cache_config, "enable_extensible_kv_cache", False):
        # It would grow into all the free memory, in allocations that end with this engine.
        vllm_config.cache_config.enable_extensible_kv_cache = False
    if _part.role.ranks is None:
        _construct(proceed, _part.role)
        _leave_to_standbys(engine, _part.outbox)
    else:
        _stand_by(proceed, engine, _part.role.ranks)


def handle(proceed: Proceed[None], engine: Any, request_type: Any, request: Any) -> None:
    if _part is None or request_type.name != "UTILITY":
        return proceed()
    client_index, _, method = request[:3]
    if client_index not in _part.clients:
        _part.clients.add(client_index)
        if len(_part.clients) == len(engine.addresses.inputs):
            _tell_the_keeper(messages.Serving())
    if not (utilities.is_harmless(method) or method in utilities.PAUSING or _part.has_writable_weights):
        reason = exemptions.of(engine)[PATCH] = f"a call of {method} may change its weights"
        _tell_the_keeper(messages.Declined(reason))
        _part.has_writable_weights = True
        engine.model_executor.collective_rpc(in_worker.allow_writes)
    proceed()


def _construct(proceed: Proceed[None], role: messages.Role) -> None:
    """Workers load the model before they can be called, so they read their role from a file."""
    with shared_files.create(in_worker.ROLE, os.getpid()) as file:
        pickle.dump(role, file)
        proceed()


def _leave_to_standbys(engine: Any, outbox: socket.socket) -> None:
    try:
        ranks = engine.model_executor.collective_rpc(in_worker.describe_rank)
        if refusals := [each for each in ranks if isinstance(each, messages.Declined)]:
            raise in_worker.Unfit(refusals[0].reason)
        descriptors.send(outbox, received := [each.detach() for rank in ranks for each in rank.descriptors])
        descriptors.close(received)
        _tell_the_keeper(messages.Loaded(ranks))
    except Exception as error:
        reason = exemptions.of(engine)[PATCH] = _in_words(error)
        _tell_the_keeper(messages.Declined(reason))


def _stand_by(proceed: Proceed[None], engine: Any, ranks: list[messages.Rank]) -> None:
    assert restart.link is not None
    titles = importlib.import_module("setproctitle")
    title = titles.getproctitle()
    titles.setproctitle(title.replace("EngineCore", "EngineStandby"))
    try:
        # A worker may be spawned, and then inherits no descriptor.
        offered = [
            rank._replace(descriptors=tuple(map(resource_sharer.DupFd, rank.descriptors))) for rank in ranks
        ]
        _construct(proceed, messages.Role(offered))
        resource_sharer.stop()
        fingerprints = engine.model_executor.collective_rpc(in_worker.finish_warming_up)
        for own, rank in zip(fingerprints, ranks, strict=True):
            _compare(own, rank.fingerprints)
        _tell_the_keeper(messages.WarmedUp())
        keeper = restart.link.keeper
        if wait([keeper, *(each.sentinel for each in children.adopted())]) != [keeper]:
            raise in_worker.Unfit("one of the standby's workers has died")
        restart.link.notice = keeper.recv()
        titles.setproctitle(title)
        engine.model_executor.collective_rpc(in_worker.take_over)
    except Exception as error:
        _fail(error)


def _fail(error: Exception) -> NoReturn:
    """vLLM would report that the server's engine has failed to start. The keeper ends the workers."""
    log.logger.debug("vllm-overlay: the standby has failed", exc_info=error)
    _tell_the_keeper(messages.Declined(_in_words(error, "the standby failed with ")))
    os._exit(1)


def _compare(own: messages.Fingerprints, original: messages.Fingerprints) -> None:
    for name in own | original:
        if own.get(name) != original.get(name):
            raise in_worker.Unfit(f"the standby's {name} differs from the serving engine's")


def _in_words(error: Exception, prefix: str = "") -> str:
    return (str(error) if isinstance(error, in_worker.Unfit) else prefix + describe(error))[:_LONGEST_REASON]


def _tell_the_keeper(message: object) -> None:
    assert restart.link is not None
    restart.link.keeper.send(message)
