"""Keeps vLLM's xgrammar wrapper from using its matcher past the stop token."""

import importlib
from typing import Any

from vllm_overlay import NotNeeded, Target, Unrecognised
from vllm_overlay.target import Function
from vllm_overlay_patches.grammar.termination.flaws import find_flaws
from vllm_overlay_patches.grammar.termination.stop_padding import StopPadded
from vllm_overlay_patches.grammar.termination.stop_tokens import through_first_stop

_EVERY_TOKEN_ALLOWED = -1
_ALREADY_RIGHT = "this vLLM already stops using a finished matcher"


def guard_matcher(target: Target) -> None:
    try:
        flaws = find_flaws(target.get("XgrammarGrammar"), target.get("logger"))
    except (AttributeError, TypeError) as error:
        raise Unrecognised(f"XgrammarGrammar is not driven as expected: {error}") from error
    if not flaws:
        raise NotNeeded(_ALREADY_RIGHT)
    if missing := {"_is_terminated", "num_processed_tokens"} - set(
        target.get("XgrammarGrammar.__dataclass_fields__")
    ):
        raise Unrecognised(f"XgrammarGrammar has no field {min(missing)}")

    if flaws.accepts_past_stop or flaws.refuses_once_finished or flaws.keeps_partial_progress:
        target.wrap("XgrammarGrammar.accept_tokens", _accept_all_or_none, ["self", "request_id", "tokens"])
        target.add("XgrammarGrammar._overlay_tolerates_more", True)
    if flaws.refuses_once_finished:
        target.add("XgrammarGrammar._overlay_stock_refuses_more", True)
    if flaws.accepts_past_stop:
        target.wrap("XgrammarGrammar.fill_bitmask", _fill_unless_finished, ["self", "bitmask", "idx"])
    if flaws.validates_past_stop:
        target.wrap("XgrammarGrammar.validate_tokens", _validate_through_stop, ["self", "tokens"])
    if flaws.stays_finished_after_reset:
        target.wrap("XgrammarGrammar.reset", _reset_termination, ["self"])


def handle_requests_that_outlive_the_stop(target: Target) -> None:
    backend = importlib.import_module("vllm.v1.structured_output.backend_xgrammar")
    if not hasattr(backend.XgrammarGrammar, "_overlay_stock_refuses_more"):
        raise NotNeeded(_ALREADY_RIGHT)  # it serves such requests, and they must keep their tokens

    def fitted_to_request(stock_create: Function) -> Function:
        def _create_grammar(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            grammar = stock_create(self, request, *args, **kwargs)
            if not isinstance(grammar, backend.XgrammarGrammar):
                return grammar
            if getattr(request, "resumable", False):
                # Its next turn reuses the finished matcher. That must fail, not go unconstrained.
                grammar._overlay_tolerates_more = False
            elif request.sampling_params.ignore_eos or request.sampling_params.min_tokens:
                return StopPadded(grammar)
            return grammar

        return _create_grammar

    target.wrap("StructuredOutputManager._create_grammar", fitted_to_request, ["self", "request"])
    target.get("StructuredOutputGrammar").register(StopPadded)  # the scheduler asserts the type


def _accept_all_or_none(stock_accept: Function) -> Function:
    def accept_tokens(self: Any, request_id: str, tokens: list[int]) -> Any:
        if self._is_terminated:
            return self._overlay_tolerates_more
        if len(tokens) == 1:  # nearly every call, and stock gets it right
            return stock_accept(self, request_id, tokens)
        before = self.num_processed_tokens
        if stock_accept(self, request_id, through_first_stop(self, tokens)):
            return True
        if self.num_processed_tokens > before:
            self.rollback(self.num_processed_tokens - before)
        return False

    return accept_tokens


def _validate_through_stop(stock_validate: Function) -> Function:
    def validate_tokens(self: Any, tokens: list[int]) -> Any:
        return [] if self._is_terminated else stock_validate(self, through_first_stop(self, tokens))

    return validate_tokens


def _fill_unless_finished(stock_fill: Function) -> Function:
    def fill_bitmask(self: Any, bitmask: Any, idx: int) -> None:
        if self._is_terminated:
            bitmask[idx].fill_(_EVERY_TOKEN_ALLOWED)  # what vLLM's manager writes for a finished grammar
        else:
            stock_fill(self, bitmask, idx)

    return fill_bitmask


def _reset_termination(stock_reset: Function) -> Function:
    def reset(self: Any) -> None:
        stock_reset(self)
        self._is_terminated = self.matcher.is_terminated()

    return reset
