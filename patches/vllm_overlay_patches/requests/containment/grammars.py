"""Catches what goes wrong in advancing a grammar, for the scheduler to end that request."""

import inspect
from dataclasses import dataclass
from typing import Any

from vllm_overlay import Function, Target, attached
from vllm_overlay.wrapping import as_function
from vllm_overlay_patches.compat.grammars import Grammar, advances_grammars, has_reasoner
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request
from vllm_overlay_patches.requests.containment.ledger import Ledger, Unusable
from vllm_overlay_patches.seams.grammar import CREATE, START, chain_of, recast

_ADVANCING = "advancing its grammar"


def guard_grammars(target: Target) -> None:
    target.after("StructuredOutputManager.__init__", _guard_the_reasoner)
    START.before(target, "note ledger", _note_the_ledger)
    CREATE.after(target, "guard", _guard_the_grammar)


def _guard_the_reasoner(_: None, manager: GrammarManager) -> None:
    """On the instance, so that a server with no reasoning parser pays nothing for each request."""
    ledger = attached(manager, Ledger)  # now, so that copies of the manager share it
    if not has_reasoner(manager):
        return
    name = "accept_tokens" if advances_grammars(manager) else "should_advance"
    stock = _method(type(manager), name)

    def guarded(request: Request, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock(manager, request, *args, **kwargs)
        except BaseException as error:
            return ledger.contain(request.request_id, "looking for the end of its reasoning", error)

    setattr(manager, name, guarded)


def _note_the_ledger(manager: GrammarManager, request: Request) -> None:
    """From 0.35 a static method makes the grammar, and knows only the request."""
    if request.structured_output_request:
        vars(request)["_overlay_ledger"] = attached(manager, Ledger)


def _guard_the_grammar(grammar: Grammar, _: object, /, request: Request) -> None:
    ledger = vars(request).get("_overlay_ledger")
    for each in chain_of(grammar):
        if ledger and hasattr(type(each), "accept_tokens"):
            recast(each, contain=_Guards(ledger))


@dataclass(frozen=True)
class _Guards:
    ledger: Ledger

    def __call__(self, base: type, /) -> dict[str, Function]:
        guards = {"accept_tokens": _guarded_accept(_method(base, "accept_tokens"), self.ledger)}
        if hasattr(base, "printed_error"):
            guards["fill_bitmask"] = _guarded_guidance(_method(base, "fill_bitmask"), self.ledger)
        return guards


def _guarded_accept(stock: Function, ledger: Ledger) -> Function:
    def forwarding(self: Grammar, request_id: str, *args: Any, **kwargs: Any) -> bool:
        try:
            return stock(self, request_id, *args, **kwargs) or ledger.note_refusal(request_id)
        except BaseException as error:
            return ledger.contain(request_id, _ADVANCING, error)

    def exact(self: Grammar, request_id: str, tokens: list[int]) -> bool:
        try:
            return stock(self, request_id, tokens) or ledger.note_refusal(request_id)
        except BaseException as error:
            return ledger.contain(request_id, _ADVANCING, error)

    # This runs for each draft token, and packing arguments that cannot come would cost a step 1%.
    taken = list(inspect.signature(stock, follow_wrapped=False).parameters)
    return exact if taken == ["self", "request_id", "tokens"] else forwarding


def _guarded_guidance(stock: Function, ledger: Ledger) -> Function:
    """A matcher that has failed allows only the stop token, and so would end a broken text with "stop"."""

    def fill_bitmask(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        if self.printed_error and ledger.requests:
            raise Unusable(self.ll_matcher.get_error().partition("\n")[0])

    return fill_bitmask


def _method(owner: type, name: str) -> Function:
    method: Function = as_function(owner, inspect.getattr_static(owner, name))
    return method
