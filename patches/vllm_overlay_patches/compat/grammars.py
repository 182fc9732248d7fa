"""Protocols for grammars, and access to the `StructuredOutputManager` and its reasoning parser."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from vllm_overlay_patches.compat.code import takes
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request, Scheduler


class Grammar(Protocol):
    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool: ...
    def validate_tokens(self, tokens: list[int]) -> list[int]: ...
    def rollback(self, num_tokens: int) -> None: ...
    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None: ...
    def is_terminated(self) -> bool: ...
    def reset(self) -> None: ...


class XgrammarGrammar(Grammar, Protocol):
    matcher: Any
    ctx: object
    num_processed_tokens: int
    _is_terminated: bool


def advances_grammars(manager: object) -> bool:
    """Later managers have `accept_tokens`. Earlier ones have `should_advance`, and the scheduler feeds."""
    return hasattr(manager, "accept_tokens")


def has_reasoner(manager: GrammarManager) -> bool:
    return bool(getattr(manager, "reasoner", None) or getattr(manager, "reasoner_cls", None))


def reasoner_for(manager: Any, request: Request) -> Any:
    return manager._get_reasoner(request) if hasattr(manager, "_get_reasoner") else manager.reasoner


def validation_takes_the_model_config(validate: Callable[..., object]) -> bool:
    return takes(validate, "model_config")


def compiling_status(statuses: Any) -> int:
    status: int = getattr(statuses, "WAITING_FOR_FSM", None) or statuses.WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR
    return status


def uncompiled(scheduler: Scheduler) -> set[str] | None:
    """Returns the requests whose grammar did not compile, or None if this release does not track them."""
    return getattr(scheduler, "grammar_compile_error_reqs", None)


def is_reasoning(manager: GrammarManager, request: Request) -> bool:
    is_constrained = request.structured_output_request is not None and not request.is_finished()
    return is_constrained and not manager.should_fill_bitmask(request)


def answer_start(manager: GrammarManager, request: Request, tokens: list[int]) -> int | None:
    """If reasoning ends within `tokens`, which follow the request's own, returns how many are reasoning."""
    if not is_reasoning(manager, request):
        return None
    reasoner = reasoner_for(manager, request)
    text = request._all_token_ids  # extended in place, since a copy would cost more than the step
    length = len(text)
    try:
        for count, token in enumerate(tokens, 1):
            text.append(token)
            if reasoner.is_reasoning_end_streaming(text, [token]):
                return count
        return None
    finally:
        del text[length:]


def allows_nothing(manager: Any, grammar: Grammar) -> bool:
    """Tells whether the grammar masks every token. If that cannot be found out, it returns False."""
    with contextlib.suppress(Exception):
        row = manager._grammar_bitmask[:1].clone().fill_(-1)
        grammar.fill_bitmask(row, 0)
        return not row.any()
    return False


def wait_for_mask_threads(manager: GrammarManager) -> None:
    """After an error the threads may still be filling bitmasks, and two threads would corrupt a matcher."""
    if threads := vars(manager).get("executor_for_fillmask"):
        threads.shutdown()
        vars(manager)["executor_for_fillmask"] = ThreadPoolExecutor(threads._max_workers)
