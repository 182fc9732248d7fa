"""Each turn arrives as a request with its own grammar, of which the scheduler keeps only the parameters."""

from functools import partial
from typing import Any

from vllm_overlay import NotFound, Target
from vllm_overlay.target import Function

_NEW_TURN = "Scheduler._update_request_as_session"
# On a session: its turns to come, each as the parameters that identify it and its grammar.
_TURNS = "_overlay_turns"
# On the scheduler: the sessions whose next turn has begun.
_BEGUN = "_overlay_turns_begun"


def renew_each_turn(target: Target) -> None:
    if not target.has(_NEW_TURN):
        raise NotFound(f"there is no {_NEW_TURN}")
    target.wrap("Scheduler.add_request", _keeping_the_grammar, ["self", "request"])
    target.wrap(_NEW_TURN, _noting_the_turn, ["self", "session", "update"])
    statuses = target.get("RequestStatus")
    compiling = getattr(statuses, "WAITING_FOR_FSM", None) or statuses.WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR
    target.wrap("Scheduler.schedule", partial(_with_new_grammars, statuses.WAITING, compiling), ["self"])
    target.add(f"Scheduler.{_BEGUN}", ())
    target.watch_subclasses("Scheduler")


def _keeping_the_grammar(stock_add: Function) -> Function:
    def add_request(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if request.resumable and (session := self.requests.get(request.request_id)) is not None:
            turn = request.sampling_params, request.structured_output_request
            vars(session).setdefault(_TURNS, []).append(turn)
        return stock_add(self, request, *args, **kwargs)

    return add_request


def _noting_the_turn(stock_update: Function) -> Function:
    def _update_request_as_session(self: Any, session: Any, update: Any) -> Any:
        result = stock_update(self, session, update)
        turns = vars(session).get(_TURNS)
        if turns and turns[0][0] is update.sampling_params:
            _, structured = turns.pop(0)
            # Not swapped yet: the last turn's final tokens may still have to reach its own grammar.
            if result is not False:  # a turn that does not fit is dropped
                setattr(self, _BEGUN, (*getattr(self, _BEGUN), (session, structured)))
        return result

    return _update_request_as_session


def _with_new_grammars(waiting: Any, compiling: Any, stock_schedule: Function) -> Function:
    def schedule(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._overlay_turns_begun:
            for session, structured in vars(self).pop(_BEGUN):
                session.structured_output_request = structured
                if structured is not None and session.status == waiting:
                    session.status = compiling  # vLLM then treats the grammar as it does a new request's
        return stock_schedule(self, *args, **kwargs)

    return schedule
