"""Catches what goes wrong in compiling or advancing a grammar, for the scheduler to end that request."""

import importlib
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.target import Function
from vllm_overlay_patches.requests.containment import blame

failed: dict[str, str] = {}
"""Why each of these requests must end."""
refused: set[str] = set()
"""The requests whose grammar has turned down a token."""


class DoesNotCompile(Exception):
    pass


class Uncompiled:
    """Stands where the grammar would, so that its request fails on first using it."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def _fail(self, *_: Any) -> Any:
        raise DoesNotCompile(" ".join(str(self._error).split())) from self._error

    accept_tokens = validate_tokens = fill_bitmask = is_terminated = rollback = _fail


def guard_manager(target: Target) -> None:
    manager = "StructuredOutputManager"
    # Where an output can carry an error, vLLM tells the client of a failed compile by itself.
    if "error" not in importlib.import_module("vllm.v1.engine").EngineCoreOutput.__struct_fields__:
        target.wrap(f"{manager}._create_grammar", _deferring_failure)
        target.get("StructuredOutputGrammar").register(Uncompiled)  # the scheduler asserts the type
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


def note_failure(request_id: str, doing: str, error: BaseException) -> None:
    if not blame.is_one_requests(error):
        raise error
    reason = blame.report(request_id, doing, error)
    if isinstance(error, DoesNotCompile):
        reason = f"{blame.CLIENTS_FAULT}the grammar does not compile: {error}"
    failed.setdefault(request_id, reason)


def _deferring_failure(stock_create: Function) -> Function:
    def _create_grammar(*args: Any, **kwargs: Any) -> Any:
        try:
            return stock_create(*args, **kwargs)
        except BaseException as error:
            if not blame.is_one_requests(error):
                raise
            return Uncompiled(error)

    return _create_grammar


def guarded_accept(stock_accept: Function) -> Function:
    def accept_tokens(self: Any, request_id: str, tokens: list[int]) -> bool:
        try:
            if stock_accept(self, request_id, tokens):
                return True
        except BaseException as error:
            note_failure(request_id, "advancing its grammar", error)
        refused.add(request_id)
        return False

    return accept_tokens


def _guarded_advance(stock_accept: Function) -> Function:
    def accept_tokens(self: Any, request: Any, new_token_ids: list[int]) -> bool:
        try:
            if stock_accept(self, request, new_token_ids):
                return True
        except BaseException as error:
            note_failure(request.request_id, "advancing its grammar", error)
        refused.add(request.request_id)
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
                note_failure(request.request_id, "looking for the end of its reasoning", error)
                return False

        self.should_advance = should_advance

    return __init__
