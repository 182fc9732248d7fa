"""Catches what goes wrong in advancing a grammar, for the scheduler to end that request."""

import contextlib
import importlib
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.target import Function
from vllm_overlay_patches.requests.containment.ledger import Unusable, contain, note_refusal, open_ledgers

# With any other, a vendor or a later release has given the manager's `accept_tokens` more to do.
_NAMES_IN_STOCK_ADVANCE = {
    *("use_structured_output", "structured_output_request", "grammar", "reasoning_ended", "request_id"),
    *("_get_constraint_bounds", "_get_constraint_start", "accept_tokens", "len"),
    *("TYPE_CHECKING", "isinstance", "StructuredOutputGrammar"),
}


def guard_manager(target: Target) -> None:
    manager = "StructuredOutputManager"
    if target.has(f"{manager}.accept_tokens"):
        target.wrap(f"{manager}.accept_tokens", _guarded_advance, ["self", "request", "new_token_ids"])
    else:
        target.wrap(f"{manager}.__init__", _guarding_the_reasoner, ["self"])


def guard_backend(target: Target) -> None:
    manager = getattr(importlib.import_module("vllm.v1.structured_output"), "StructuredOutputManager", None)
    if hasattr(manager, "accept_tokens"):
        raise NotNeeded("grammars are advanced through the manager")
    base = target.get("StructuredOutputGrammar")
    for name, value in vars(target.module).items():
        if isinstance(value, type) and base in value.__bases__:
            target.wrap(f"{name}.accept_tokens", guarded_accept, ["self", "request_id", "tokens"])


def guard_guidance(target: Target) -> None:
    """A matcher that has failed allows only the stop token, and so would end a broken text with "stop"."""

    def raising(stock_fill: Function) -> Function:
        def fill_bitmask(self: Any, bitmask: Any, idx: int) -> None:
            stock_fill(self, bitmask, idx)
            if self.printed_error and open_ledgers:
                raise Unusable(self.ll_matcher.get_error().partition("\n")[0])

        return fill_bitmask

    target.get("GuidanceGrammar.printed_error")
    target.wrap("GuidanceGrammar.fill_bitmask", raising, ["self", "bitmask", "idx"])
    with contextlib.suppress(NotNeeded):
        guard_backend(target)


def guarded_accept(stock_accept: Function) -> Function:
    def accept_tokens(self: Any, request_id: str, tokens: list[int]) -> bool:
        try:
            if stock_accept(self, request_id, tokens):
                return True
        except BaseException as error:
            contain(request_id, "advancing its grammar", error)
        note_refusal(request_id)
        return False

    return accept_tokens


def _guarded_advance(stock_accept: Function) -> Function:
    """One more call for each request would cost the scheduler 2%, so the ordinary case skips vLLM's."""
    code = getattr(stock_accept, "__code__", None)
    may_skip = code is not None and not code.co_freevars and set(code.co_names) <= _NAMES_IN_STOCK_ADVANCE

    def accept_tokens(self: Any, request: Any, new_token_ids: list[int]) -> bool:
        if not open_ledgers:
            return bool(stock_accept(self, request, new_token_ids))
        try:
            structured = request.structured_output_request
            if may_skip and structured is None:
                return True
            if may_skip and structured.reasoning_ended and new_token_ids:
                if structured.grammar.accept_tokens(request.request_id, new_token_ids):
                    return True
            elif stock_accept(self, request, new_token_ids):
                return True
        except BaseException as error:
            contain(request.request_id, "advancing its grammar", error)
        note_refusal(request.request_id)
        return False

    return accept_tokens


def _guarding_the_reasoner(stock_init: Function) -> Function:
    """On the instance, so that a server with no reasoning parser pays nothing for each request."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        if not (getattr(self, "reasoner", None) or getattr(self, "reasoner_cls", None)):
            return

        def should_advance(request: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return type(self).should_advance(self, request, *args, **kwargs)
            except BaseException as error:
                contain(request.request_id, "looking for the end of its reasoning", error)
                return False

        self.should_advance = should_advance

    return __init__
