"""Runs in the engine that a keeper has forked. It reports to the keeper, and lets the API servers rejoin."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.common import exemptions
from vllm_overlay_patches.health import log
from vllm_overlay_patches.health.death import children
from vllm_overlay_patches.health.restart import causes, coverage, hook_points, messages, utilities
from vllm_overlay_patches.hook_points.processes import HANDSHAKE

PATCH = "engine-restart"
TAKE_TURN, NOTE_TRIAL = "overlay_take_turn", "overlay_note_trial"
EVERYONE = -1
"""This is whose turn it is once every API server has tried its requests."""


@dataclasses.dataclass
class Link:
    keeper: Connection
    notice: Any
    """What the API servers are told once this engine is ready."""
    addresses: Any
    """This is None in the first engine."""
    joined: set[int] = dataclasses.field(default_factory=set)
    finished: set[int] = dataclasses.field(default_factory=set)
    lasting_state: str | None = None

    def take_turn(self, client_index: int, has_finished: bool) -> int:
        """API servers try their requests one after another, so that each request really runs alone."""
        self.joined.add(client_index)
        if has_finished:
            self.finished.add(client_index)
        return min(set(range(len(self.addresses.inputs))) - self.finished, default=EVERYONE)

    def note_trial(self, fingerprint: str) -> None:
        self.keeper.send(messages.OnTrial(fingerprint))


# A process runs at most one engine under a keeper, and must know of it before that engine is constructed.
link: Link | None = None
_why_no_keeper: str | None = None
"""This stays None in an engine that is not a server's, such as that of an offline `LLM`."""


def wrap_the_engine(target: Target) -> None:
    HANDSHAKE.around(target, _shake_hands)
    target.after("EngineCoreProc.__init__", _report_ready, watch=False)
    hook_points.CLIENT_REQUEST.around(target, _handle)
    hook_points.SEND_DEAD.around(target, _report_dying)


def go_without_a_keeper(reason: str) -> None:
    global _why_no_keeper
    _why_no_keeper = reason


def _shake_hands(proceed: Proceed[object], _: object, vllm_config: Any) -> object:
    return _with_known_addresses(link.addresses, vllm_config) if link and link.addresses else proceed()


@contextlib.contextmanager
def _with_known_addresses(addresses: Any, vllm_config: Any) -> Iterator[Any]:
    # The coordinator greets its engines only once. Independent ranks get nothing else from it.
    yield dataclasses.replace(addresses, coordinator_input=None)
    vllm_config.__post_init__()  # vLLM does this after its own handshake too


def _report_ready(_: None, engine: Any) -> None:
    if link is None:
        exemptions.of(engine)[PATCH] = _why_no_keeper or coverage.ONLY_PYTHONS_SERVER
        if _why_no_keeper:
            log.logger.info("vllm-overlay: %s is off for this engine: %s", PATCH, _why_no_keeper)
        return
    clients = range(len(engine.addresses.inputs))
    if link.addresses is None:
        link.addresses, link.joined = engine.addresses, set(clients)
    setattr(engine, TAKE_TURN, link.take_turn)
    setattr(engine, NOTE_TRIAL, link.note_trial)
    hook_points.CLIENT_REQUEST.attach(engine)
    hook_points.SEND_DEAD.attach(engine)
    config = engine.vllm_config
    sizes = config.model_config.max_model_len, config.cache_config.num_gpu_blocks or 0
    link.keeper.send(messages.Ready(link.addresses, *sizes))
    for client_index in clients:
        engine.output_queue.put_nowait((client_index, link.notice.as_outputs(engine.engine_index)))


def _handle(proceed: Proceed[None], engine: Any, request_type: Any, request: Any) -> None:
    assert link is not None
    if request_type.name == "UTILITY":
        _call_utility(proceed, engine, link, method=request[2], arguments=request[3])
    # An API server that has not yet heard of the restart will send the request again.
    elif request_type.name != "ADD" or request[0].client_index in link.joined:
        proceed()


def _call_utility(proceed: Proceed[None], engine: Any, link: Link, method: str, arguments: list[Any]) -> None:
    """The keeper is told beforehand, since the engine may die in the middle of the call."""
    if adapter := utilities.adapter_changed_by(method, arguments):
        link.keeper.send(adapter)
    if utilities.is_harmless(method):
        return proceed()
    if method not in utilities.PAUSING:
        link.lasting_state = f"a call of {method} may have changed its weights or other state"
    _report_state(engine, link, is_paused=True)
    proceed()
    _report_state(engine, link, engine.is_scheduler_paused() or engine.is_sleeping())


def _report_state(engine: Any, link: Link, is_paused: bool) -> None:
    reason = link.lasting_state or ("it was paused or asleep" if is_paused else None)
    link.keeper.send(messages.Unrestartable(reason))
    if link.lasting_state:
        exemptions.of(engine)[PATCH] = link.lasting_state


def _report_dying(_: Proceed[None]) -> None:
    """vLLM would tell the API servers to give up. The keeper does that, if it comes to it."""
    assert link is not None
    has_lost_a_worker = bool(children.notice_deaths(children.adopted()))
    link.keeper.send(messages.Dying(causes.of_error(sys.exc_info()[1], has_lost_a_worker)))
