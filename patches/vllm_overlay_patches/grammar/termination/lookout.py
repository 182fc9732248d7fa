"""Lifts the guards from a request that ends on its stop token, until one is among its drafts.

They do nothing before that, and would cost a scheduler step several percent. Sampled tokens need no look,
since the scheduler cuts them after the token that ends a request.
"""

from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

from vllm_overlay import Function, NotNeeded, Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay.steps import beneath, junction_of
from vllm_overlay_patches.compat.scheduler import Drafts, Scheduler, SchedulerOutput
from vllm_overlay_patches.grammar.termination import guards
from vllm_overlay_patches.seams.grammar import recast
from vllm_overlay_patches.seams.scheduler import DRAFTS, UPDATE

_GUARDS = (guards.accept_all_or_none, guards.validate_through_stop, guards.fill_unless_finished)


class _Stops(set[int]):
    """Those of all the grammars that an engine has lifted the guards from."""

    _overlay_as = "_overlay_stops"


def look_out_for_stops(target: Target) -> None:
    if not junction_of(XgrammarGrammar.accept_tokens):
        raise NotNeeded("this vLLM already stops using a finished matcher")
    UPDATE.before(target, "watch stops", _lift_from_the_new, watch=False)
    DRAFTS.before(target, "watch stops", _guard_again, watch=False)


@only_if("scheduler_output.scheduled_new_reqs")
def _lift_from_the_new(scheduler: Scheduler, scheduler_output: SchedulerOutput) -> None:
    for new in getattr(scheduler_output, "scheduled_new_reqs", ()):
        grammar = _grammar_of(scheduler, new.req_id)
        is_ordinary = grammar is not None and not hasattr(grammar, guards.REFUSES_MORE)
        if not (is_ordinary and UPDATE.is_sure_for(scheduler) and DRAFTS.is_sure_for(scheduler)):
            continue
        request, stops = scheduler.requests[new.req_id], guards.stop_tokens(grammar)
        # Where it matters, `ignore_eos` and `min_tokens` have put a proxy around the grammar.
        if stops <= request.sampling_params.all_stop_token_ids:
            attached(scheduler, _Stops).update(stops)
            recast(grammar, unguard=_without_guards)
            request.structured_output_request._grammar = _made_anew(grammar)


@only_if("(stops := scheduler._overlay_stops) and stops & set().union(*draft_token_ids.draft_token_ids)")
def _guard_again(scheduler: Scheduler, draft_token_ids: Drafts) -> None:
    stops = attached(scheduler, _Stops)
    for name, tokens in zip(draft_token_ids.req_ids, draft_token_ids.draft_token_ids, strict=False):
        if not stops.isdisjoint(tokens) and (grammar := _grammar_of(scheduler, name)) is not None:
            recast(grammar, unguard=None)


def _grammar_of(scheduler: Scheduler, name: str) -> XgrammarGrammar:
    """None unless it is xgrammar's, with no proxy around it."""
    structured = getattr(scheduler.requests.get(name), "structured_output_request", None)
    grammar = getattr(structured, "_grammar", None)
    return grammar if issubclass(type(grammar), XgrammarGrammar) else None


def _made_anew(grammar: object) -> object:
    """Python 3.12 is slower to call the methods of an object whose class has changed: up to 4% of a step."""
    if any(vars(kind).get("__slots__") or "__del__" in vars(kind) for kind in type(grammar).__mro__):
        return grammar  # a copy would lack something, or share what is then freed
    twin = object.__new__(type(grammar))
    for name, value in vars(grammar).items():
        setattr(twin, name, value)
    return twin


def _without_guards(base: type) -> dict[str, Function]:
    """vLLM's own functions, where no other patch or tool has wrapped them."""
    methods = {name: beneath(method, *_GUARDS) for name, method in vars(base).items()}
    return {name: method for name, method in methods.items() if method is not vars(base)[name]}
