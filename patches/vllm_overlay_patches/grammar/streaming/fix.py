"""Each chunk of streaming input brings its own grammar, but the scheduler keeps only its parameters."""

from typing import Any

from vllm.v1.request import RequestStatus

from vllm_overlay import Target, attached
from vllm_overlay_patches.compat.grammars import compiling_status
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points.scheduler import ADD_REQUEST, NEXT_INPUT_CHUNK, SCHEDULE

_COMPILING = compiling_status(RequestStatus)


class _TurnsToCome(list[Request]):
    """The input chunks of one request that have not begun yet."""


class _TurnsBegun(list[tuple[Request, Request]]):
    """The input chunks that began in the last step, each with the request that it continues."""


def renew_each_turn(target: Target) -> None:
    target.find(*NEXT_INPUT_CHUNK.paths)
    ADD_REQUEST.before(target, _keep_the_turn)
    NEXT_INPUT_CHUNK.after(target, _note_the_turn)
    SCHEDULE.before(target, _swap_grammars)


def _keep_the_turn(scheduler: Scheduler, request: Request) -> None:
    if getattr(request, "resumable", False) and (session := scheduler.requests.get(request.request_id)):
        attached(session, _TurnsToCome).append(request)


def _note_the_turn(fits: bool | None, scheduler: Scheduler, session: Request, update: Any) -> None:
    turns = attached(session, _TurnsToCome)
    if turns and turns[0].sampling_params is update.sampling_params:
        turn = turns.pop(0)
        # The grammar is swapped later, since the previous chunk's last tokens may not have reached its
        # grammar.
        if fits is not False:
            attached(scheduler, _TurnsBegun).append((session, turn))


def _swap_grammars(scheduler: Scheduler) -> None:
    begun = attached(scheduler, _TurnsBegun)
    while begun:
        session, turn = begun.pop(0)
        session.structured_output_request = turn.structured_output_request
        if turn.structured_output_request is not None and session.status == RequestStatus.WAITING:
            session.status = _COMPILING  # vLLM then treats the grammar as it does a new request's
