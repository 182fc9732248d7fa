"""Keeps vLLM's xgrammar wrapper from using its matcher past the stop token."""

import importlib
from typing import Any

from vllm_overlay import NotNeeded, Target, Unrecognised
from vllm_overlay.target import Function
from vllm_overlay_patches.grammar.termination import wrappers
from vllm_overlay_patches.grammar.termination.flaws import find_flaws
from vllm_overlay_patches.grammar.termination.stop_padding import StopPadded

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

    target.add("XgrammarGrammar._overlay_stop_tokens", None)
    if flaws.accepts_past_stop or flaws.refuses_once_finished or flaws.keeps_partial_progress:
        target.wrap(
            "XgrammarGrammar.accept_tokens", wrappers.accept_all_or_none, ["self", "request_id", "tokens"]
        )
        target.add("XgrammarGrammar._overlay_tolerates_more", True)
    if flaws.refuses_once_finished:
        target.add("XgrammarGrammar._overlay_stock_refuses_more", True)
    if flaws.accepts_past_stop:
        target.wrap("XgrammarGrammar.fill_bitmask", wrappers.fill_unless_finished, ["self", "bitmask", "idx"])
    if flaws.validates_past_stop:
        target.wrap("XgrammarGrammar.validate_tokens", wrappers.validate_through_stop, ["self", "tokens"])
    if flaws.stays_finished_after_reset:
        target.wrap("XgrammarGrammar.reset", wrappers.reset_termination, ["self"])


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
