"""Keeps vLLM's xgrammar wrapper from using its matcher past the stop token."""

import sys

from vllm_overlay import NotNeeded, Target, Unrecognised
from vllm_overlay_patches.compat.grammars import XgrammarGrammar
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request
from vllm_overlay_patches.grammar.termination import guards
from vllm_overlay_patches.grammar.termination.flaws import find_flaws
from vllm_overlay_patches.grammar.termination.stop_padding import StopPadded
from vllm_overlay_patches.seams.grammar import CREATE

_BACKEND = "vllm.v1.structured_output.backend_xgrammar"
_ALREADY_RIGHT = "this vLLM already stops using a finished matcher"


def guard_matcher(target: Target) -> None:
    try:
        flaws = find_flaws(target.get("XgrammarGrammar"), target.get("logger"))
    except (AttributeError, TypeError) as error:
        raise Unrecognised(f"XgrammarGrammar is not driven as expected: {error}") from error
    if not flaws:
        raise NotNeeded(_ALREADY_RIGHT)
    fields = target.get("XgrammarGrammar.__dataclass_fields__")
    if missing := {"_is_terminated", "num_processed_tokens"} - set(fields):
        raise Unrecognised(f"XgrammarGrammar has no field {min(missing)}")

    # Not watched: a grammar is built for each request.
    if flaws.accepts_past_stop or flaws.refuses_once_finished or flaws.keeps_partial_progress:
        target.around("XgrammarGrammar.accept_tokens", guards.accept_all_or_none, watch=False)
    if flaws.accepts_past_stop:
        target.around("XgrammarGrammar.fill_bitmask", guards.fill_unless_finished, watch=False)
    if flaws.validates_past_stop:
        target.around("XgrammarGrammar.validate_tokens", guards.validate_through_stop, watch=False)
    if flaws.stays_finished_after_reset:
        target.after("XgrammarGrammar.reset", guards.reset_termination, watch=False)
    if flaws.refuses_once_finished:
        target.add("XgrammarGrammar._overlay_stock_refuses_more", True)


def handle_requests_that_outlive_the_stop(target: Target) -> None:
    if not target.at(_BACKEND).has("XgrammarGrammar._overlay_stock_refuses_more"):
        raise NotNeeded(_ALREADY_RIGHT)  # it serves such requests, and they must keep their tokens
    CREATE.after(target, "stop", _fit_to_request)


def _fit_to_request(grammar: XgrammarGrammar, _: GrammarManager, request: Request) -> StopPadded | None:
    if not isinstance(grammar, sys.modules[_BACKEND].XgrammarGrammar):
        return None
    if getattr(request, "resumable", False):
        # Its next turn reuses the finished matcher. That must fail, not go unconstrained.
        setattr(grammar, guards.REFUSES_MORE, True)
    elif request.sampling_params.ignore_eos or request.sampling_params.min_tokens:
        return StopPadded(grammar)
    return None
