"""Catches what goes wrong in advancing a grammar, for the scheduler to end that request."""

import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any

from vllm_overlay import Function, Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay.wrapping import as_function
from vllm_overlay_patches.compat.grammars import Grammar, advances_grammars, has_reasoner
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request
from vllm_overlay_patches.requests.containment.ledger import Ledger, Unusable
from vllm_overlay_patches.seams.grammar import CREATE, NEW_MANAGER, START, chain_of, recast
from vllm_overlay_patches.seams.spying import shadow

_MANAGER = "StructuredOutputManager"


def guard_grammars(target: Target) -> None:
    by_manager = advances_grammars(target.get(_MANAGER))
    if not by_manager:
        target.get(f"{_MANAGER}.should_advance")
        NEW_MANAGER.after(target, "guard", _guard_the_reasoner)
    START.before(target, "note ledger", _note_the_ledger)
    CREATE.after(target, "guard", partial(_guard_the_grammar, by_manager))


@only_if("scheduler_output.has_structured_output_requests != scheduler._overlay_guards_advance")
def guard_advance(scheduler: Any, scheduler_output: object) -> None:
    """A later manager is called for every request, so it is guarded only in steps that have a grammar."""
    manager = scheduler.structured_output_manager
    is_due = getattr(scheduler_output, "has_structured_output_requests", True)
    ledger = attached(manager, Ledger)
    if is_due and not ledger.unguard:
        ledger.unguard = shadow(manager, "accept_tokens", _guarded_advance(manager.accept_tokens, ledger))
    elif not is_due and ledger.unguard and ledger.unguard():
        ledger.unguard = None
    scheduler._overlay_guards_advance = is_due


def _guarded_advance(stock: Function, ledger: Ledger) -> Function:
    def forwarding(request: Request, *args: Any, **kwargs: Any) -> bool:
        try:
            return stock(request, *args, **kwargs) or ledger.fail(request.request_id)
        except BaseException as error:
            return ledger.fail(request.request_id, error)

    def exact(request: Request, new_token_ids: list[int]) -> bool:
        try:
            return stock(request, new_token_ids) or ledger.fail(request.request_id)
        except BaseException as error:
            return ledger.fail(request.request_id, error)

    return exact if _takes_only(stock, "request", "new_token_ids") else forwarding


def _guard_the_reasoner(_: None, manager: Any) -> None:
    """On the instance, so that a server with no reasoning parser pays nothing for each request."""

    def should_advance(request: Request, *args: Any, **kwargs: Any) -> Any:
        try:
            return type(manager).should_advance(manager, request, *args, **kwargs)
        except BaseException as error:
            return ledger.fail(request.request_id, error, "looking for the end of its reasoning")

    ledger = attached(manager, Ledger)  # now, so that copies of the manager share it
    if has_reasoner(manager):
        manager.should_advance = should_advance


def _note_the_ledger(manager: GrammarManager, request: Any) -> None:
    """From 0.35 a static method makes the grammar, and knows only the request."""
    if request.structured_output_request:
        request._overlay_ledger = attached(manager, Ledger)


def _guard_the_grammar(by_manager: bool, grammar: Grammar, _: object, /, request: Request) -> None:
    ledger = getattr(request, "_overlay_ledger", None)
    for each in chain_of(grammar):
        if ledger and hasattr(type(each), "printed_error" if by_manager else "accept_tokens"):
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
            return stock(self, request_id, *args, **kwargs) or ledger.fail(request_id)
        except BaseException as error:
            return ledger.fail(request_id, error)

    def exact(self: Grammar, request_id: str, tokens: list[int]) -> bool:
        try:
            return stock(self, request_id, tokens) or ledger.fail(request_id)
        except BaseException as error:
            return ledger.fail(request_id, error)

    return exact if _takes_only(stock, "self", "request_id", "tokens") else forwarding


def _takes_only(method: Function, *names: str) -> bool:
    """The guards run for each request in each step, where packing arguments that cannot come costs 1%."""
    return list(inspect.signature(method, follow_wrapped=False).parameters) == list(names)


def _guarded_guidance(stock: Function, ledger: Ledger) -> Function:
    """A matcher that has failed allows only the stop token, and so would end a broken text with "stop"."""

    def fill_bitmask(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        if self.printed_error and ledger.reader:
            raise Unusable(self.ll_matcher.get_error().partition("\n")[0])

    return fill_bitmask


def _method(owner: type, name: str) -> Function:
    method: Function = as_function(owner, inspect.getattr_static(owner, name))
    return method
