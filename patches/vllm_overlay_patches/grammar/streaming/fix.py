"""Each turn arrives as a request with its own grammar, of which the scheduler keeps only the parameters."""

import concurrent.futures
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.target import Function

_NEW_TURN = "Scheduler._update_request_as_session"
# On a session: its turns to come, each as the parameters that identify it and its grammar.
_TURNS = "_overlay_turns"
# On the scheduler: the sessions whose next turn has begun.
_BEGUN = "_overlay_turns_begun"


def renew_each_turn(target: Target) -> None:
    if not target.has(_NEW_TURN):
        raise NotNeeded("this release has no streaming input")
    target.wrap("Scheduler.add_request", _keeping_the_grammar, ["self", "request"])
    target.wrap(_NEW_TURN, _noting_the_turn, ["self", "session", "update"])
    target.wrap("Scheduler.schedule", _with_new_grammars, ["self"])
    target.add(f"Scheduler.{_BEGUN}", ())


def compile_before_the_turn(target: Target) -> None:
    """A later turn does not queue for its grammar. This waits in the input thread, not the scheduler's."""

    def waiting(stock_init: Function) -> Function:
        def grammar_init(self: Any, request: Any) -> None:
            stock_init(self, request)
            if getattr(request, "resumable", False) and request.structured_output_request:
                compiling = request.structured_output_request._grammar
                if isinstance(compiling, concurrent.futures.Future):
                    compiling.result()  # an error here ends that request alone

        return grammar_init

    target.wrap("StructuredOutputManager.grammar_init", waiting, ["self", "request"])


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


def _with_new_grammars(stock_schedule: Function) -> Function:
    def schedule(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._overlay_turns_begun:
            for session, structured in vars(self).pop(_BEGUN):
                session.structured_output_request = structured
        return stock_schedule(self, *args, **kwargs)

    return schedule
