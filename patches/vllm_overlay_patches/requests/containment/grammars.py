"""Catches what goes wrong while a grammar is advanced, so that the scheduler can end that request."""

from functools import partial
from typing import Any

from vllm_overlay import Function, Target, attached
from vllm_overlay_patches.compat.grammars import Grammar, advances_grammars
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request
from vllm_overlay_patches.hook_points.grammar import CREATE_GRAMMAR, GRAMMAR_INIT, Proxy
from vllm_overlay_patches.requests.containment.failed_requests import FailedRequests, Unusable

_MANAGER = "StructuredOutputManager"
_ADVANCING = "advancing its grammar"


def guard_grammars(target: Target) -> None:
    by_manager = advances_grammars(target.get(_MANAGER))
    if by_manager:
        target.wrap(f"{_MANAGER}.accept_tokens", partial(_guarded, _ADVANCING, True), ["self", "request"])
    else:
        guard = partial(_guarded, "looking for the end of its reasoning", False)
        target.wrap(f"{_MANAGER}.should_advance", guard, ["self", "request"])
    target.watch_subclasses(_MANAGER)
    GRAMMAR_INIT.before(target, _give_the_request_its_list)
    CREATE_GRAMMAR.after(target, partial(_guard_the_grammar, by_manager))


def _guarded(doing: str, false_is_a_rejection: bool, method: Function) -> Function:
    def guard(self: GrammarManager, request: Request, *args: Any, **kwargs: Any) -> Any:
        try:
            result = method(self, request, *args, **kwargs)
        except BaseException as error:
            return attached(self, FailedRequests).reject(request.request_id, doing, error)
        if not result and false_is_a_rejection:
            attached(self, FailedRequests).reject(request.request_id, doing)
        return result

    return guard


def _give_the_request_its_list(manager: GrammarManager, request: Any) -> None:
    """In vLLM 0.35 and later a static method creates the grammar, and it is given only the request."""
    if request.structured_output_request:
        request._overlay_failed_requests = attached(manager, FailedRequests)


def _guard_the_grammar(by_manager: bool, grammar: Grammar, _: object, /, request: Request) -> Proxy | None:
    failed = getattr(request, "_overlay_failed_requests", None)
    if failed and hasattr(grammar, "printed_error"):
        return _GuardedGuidance(grammar, failed)
    return _Guarded(grammar, failed) if failed and not by_manager else None


class _Guarded(Proxy):
    def __init__(self, inner: Grammar, failed: FailedRequests) -> None:
        self.inner, self._failed = inner, failed
        # These run for each request in each step, and going through `__getattr__` would be far slower.
        for name in ("fill_bitmask", "is_terminated", "validate_tokens", "rollback"):
            if not hasattr(type(self), name):
                setattr(self, name, getattr(inner, name))

    def accept_tokens(self, request_id: str, tokens: list[int], *args: Any, **kwargs: Any) -> bool:
        try:
            if self.inner.accept_tokens(request_id, tokens, *args, **kwargs):
                return True
        except BaseException as error:
            return self._failed.reject(request_id, _ADVANCING, error)
        return self._failed.reject(request_id, _ADVANCING)


class _GuardedGuidance(_Guarded):
    def fill_bitmask(self, *args: Any, **kwargs: Any) -> None:
        """A matcher that has failed allows only the stop token, so a broken text would end with "stop"."""
        self.inner.fill_bitmask(*args, **kwargs)
        if self.printed_error and self._failed.will_be_ended:
            raise Unusable(self.ll_matcher.get_error().partition("\n")[0])
