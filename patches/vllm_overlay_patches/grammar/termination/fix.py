"""Keeps vLLM's xgrammar wrapper from using its matcher past the stop token."""

import sys

from vllm_overlay import Target, Unrecognised
from vllm_overlay_patches.compat.grammars import XgrammarGrammar
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.compat.probes.finished_matchers import find_flaws
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request
from vllm_overlay_patches.grammar.termination import guards
from vllm_overlay_patches.grammar.termination.stop_padding import StopPadded
from vllm_overlay_patches.hook_points.grammar import CREATE_GRAMMAR

_BACKEND = "vllm.v1.structured_output.backend_xgrammar"
_ACCEPT_PARAMETERS = ("self", "request_id", "tokens")


def guard_matcher(target: Target) -> None:
    probes.misuses_a_finished_matcher.require(target)
    flaws = find_flaws(target)
    fields = target.get("XgrammarGrammar.__dataclass_fields__")
    if missing := {"_is_terminated", "num_processed_tokens"} - set(fields):
        raise Unrecognised(f"XgrammarGrammar has no field {min(missing)}")

    if flaws.accepts_past_stop or flaws.refuses_once_finished or flaws.keeps_partial_progress:
        target.wrap("XgrammarGrammar.accept_tokens", guards.accepting_all_or_none, _ACCEPT_PARAMETERS)
    if flaws.accepts_past_stop:
        target.wrap(
            "XgrammarGrammar.fill_bitmask", guards.filling_unless_finished, ["self", "bitmask", "idx"]
        )
    if flaws.validates_past_stop:
        target.wrap("XgrammarGrammar.validate_tokens", guards.validating_through_the_stop, ["self", "tokens"])
    if flaws.stays_finished_after_reset:
        target.after("XgrammarGrammar.reset", guards.reset_termination, watch=False)
    if flaws.refuses_once_finished:
        target.add("XgrammarGrammar._overlay_stock_refuses_more", True)


def handle_requests_that_outlive_the_stop(target: Target) -> None:
    probes.refuses_tokens_after_the_stop.require(target)
    CREATE_GRAMMAR.after(target, _fit_to_request)


def _fit_to_request(grammar: XgrammarGrammar, _: GrammarManager, request: Request) -> StopPadded | None:
    if not isinstance(grammar, sys.modules[_BACKEND].XgrammarGrammar):
        return None
    if getattr(request, "resumable", False):
        # The next chunk of streaming input reuses the finished matcher. That must fail, and not go
        # unconstrained.
        setattr(grammar, guards.REFUSES_MORE, True)
    elif request.sampling_params.ignore_eos or request.sampling_params.min_tokens:
        return StopPadded(grammar)
    return None
