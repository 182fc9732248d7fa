"""Lifts the guards from an ordinary request until a stop token is among its drafts or sampled tokens.

They do nothing before that, and would cost a scheduler step several percent. A look at the batch costs less.
"""

from itertools import chain

from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

from vllm_overlay import Function, NotNeeded, Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay.steps import beneath, junction_of
from vllm_overlay_patches.compat.scheduler import Drafts, RunnerOutput, Scheduler, SchedulerOutput
from vllm_overlay_patches.grammar.termination import guards
from vllm_overlay_patches.seams.grammar import recast
from vllm_overlay_patches.seams.scheduler import DRAFTS, UPDATE

_GUARDS = (guards.accept_all_or_none, guards.validate_through_stop, guards.fill_unless_finished)
_HAS_A_STOP = "(stops := scheduler._overlay_stops) and not stops.isdisjoint(stops.flat({}))".format


class _Stops(set[int]):
    """Those of all the grammars that an engine has lifted the guards from."""

    _overlay_as = "_overlay_stops"
    flat = chain.from_iterable


def look_out_for_stops(target: Target) -> None:
    if not junction_of(XgrammarGrammar.accept_tokens):
        raise NotNeeded("this vLLM already stops using a finished matcher")
    UPDATE.before(target, "watch stops", _in_sampled_tokens, watch=False)
    DRAFTS.before(target, "watch stops", _in_drafts, watch=False)


@only_if(
    "scheduler_output.scheduled_new_reqs or " + _HAS_A_STOP("model_runner_output.sampled_token_ids or ()")
)
def _in_sampled_tokens(
    scheduler: Scheduler, scheduler_output: SchedulerOutput, model_runner_output: RunnerOutput
) -> None:
    stops = attached(scheduler, _Stops)
    for new in getattr(scheduler_output, "scheduled_new_reqs", ()):
        grammar = _grammar_of(scheduler, new.req_id)
        is_ordinary = grammar is not None and not hasattr(grammar, guards.REFUSES_MORE)
        if is_ordinary and UPDATE.is_sure_for(scheduler) and DRAFTS.is_sure_for(scheduler):
            stops |= guards.stop_tokens(grammar)
            recast(grammar, unguard=_without_guards)
    if stops:
        sampled = model_runner_output.sampled_token_ids or []
        _guard_again(scheduler, stops, model_runner_output.req_ids, sampled)


@only_if(_HAS_A_STOP("draft_token_ids.draft_token_ids"))
def _in_drafts(scheduler: Scheduler, draft_token_ids: Drafts) -> None:
    if stops := attached(scheduler, _Stops):
        _guard_again(scheduler, stops, draft_token_ids.req_ids, draft_token_ids.draft_token_ids)


def _guard_again(scheduler: Scheduler, stops: set[int], names: list[str], runs: list[list[int]]) -> None:
    for name, tokens in zip(names, runs, strict=False):
        if not stops.isdisjoint(tokens) and (grammar := _grammar_of(scheduler, name)) is not None:
            recast(grammar, unguard=None)


def _grammar_of(scheduler: Scheduler, name: str) -> XgrammarGrammar:
    """None unless it is xgrammar's, with no proxy around it."""
    structured = getattr(scheduler.requests.get(name), "structured_output_request", None)
    grammar = getattr(structured, "_grammar", None)
    return grammar if issubclass(type(grammar), XgrammarGrammar) else None


def _without_guards(base: type) -> dict[str, Function]:
    """vLLM's own functions, where no other patch or tool has wrapped them."""
    methods = {name: beneath(method, *_GUARDS) for name, method in vars(base).items()}
    return {name: method for name, method in methods.items() if method is not vars(base)[name]}
