"""vLLM decides once a step whether a request is reasoning, though a step with drafts can hold the change.

The tokens after the end of reasoning must be checked as drafts, masked, and then fed to the grammar.
"""

from itertools import takewhile

from vllm_overlay import NotNeeded, Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat import grammars
from vllm_overlay_patches.compat.scheduler import (
    Drafts,
    GrammarManager,
    Masks,
    Request,
    RunnerOutput,
    Scheduler,
    SchedulerOutput,
)
from vllm_overlay_patches.seams.scheduler import DRAFTS, MASKS, UPDATE

_PADDING = -1
_WAITS = f"{grammars.HAS_REASONER} and not scheduler.structured_output_manager.enable_in_reasoning"
_MAY_END_REASONING = f"scheduler_output.scheduled_spec_decode_tokens and {_WAITS}"


class _Answers(list[tuple[Request, int, list[int]]]):
    """Those that begin in the step being read, each after its request and the length that it will have."""

    _overlay_as = "_overlay_answers"


def mend_drafts(target: Target) -> None:
    if grammars.advances_grammars(target.get("StructuredOutputManager")):
        raise NotNeeded("this release finds where the grammar starts within a draft")
    target.find("StructuredOutputManager.should_advance")
    DRAFTS.before(target, "validate", _keep_valid_drafts)
    MASKS.after(target, "mask answer", _mask_the_answer)
    UPDATE.before(target, "find answer", _find_the_answers)
    UPDATE.after(target, "feed answer", _feed_the_answers)


@only_if(
    "scheduler.structured_output_manager.backend is not None"
    f" and ({_WAITS} or {_PADDING} in set().union(*draft_token_ids.draft_token_ids))"
)
def _keep_valid_drafts(scheduler: Scheduler, draft_token_ids: Drafts) -> None:
    manager, drafts = scheduler.structured_output_manager, draft_token_ids.draft_token_ids
    for index, request in enumerate(map(scheduler.requests.get, draft_token_ids.req_ids)):
        if request is not None and (structured := request.structured_output_request) is not None:
            draft = drafts[index] = _unpadded(drafts[index])
            if (start := grammars.answer_start(manager, request, draft)) is not None:
                draft[start:] = structured.grammar.validate_tokens(draft[start:])


@only_if(_MAY_END_REASONING)
def _mask_the_answer(masks: Masks | None, scheduler: Scheduler, scheduler_output: SchedulerOutput) -> None:
    manager, drafts = scheduler.structured_output_manager, scheduler_output.scheduled_spec_decode_tokens
    if masks is not None and drafts and _waits_for_reasoning(manager):
        row = 0
        for name in masks.structured_output_request_ids:
            if draft := drafts.get(name, []):
                _mask_after_reasoning(manager, scheduler.requests[name], _unpadded(draft), row)
            row += 1 + len(draft)


def _mask_after_reasoning(manager: GrammarManager, request: Request, draft: list[int], row: int) -> None:
    if (start := grammars.answer_start(manager, request, draft)) is None:
        return
    grammar, accepted = request.structured_output_request.grammar, 0
    for position in range(start, len(draft) + 1):
        if grammar.is_terminated():
            break
        grammar.fill_bitmask(manager._grammar_bitmask, row + position)
        if position == len(draft) or not grammar.accept_tokens(request.request_id, [draft[position]]):
            break
        accepted += 1
    if accepted:
        grammar.rollback(accepted)


@only_if(_MAY_END_REASONING)
def _find_the_answers(
    scheduler: Scheduler, scheduler_output: SchedulerOutput, model_runner_output: RunnerOutput
) -> None:
    manager, drafts = scheduler.structured_output_manager, scheduler_output.scheduled_spec_decode_tokens
    if not (drafts and _waits_for_reasoning(manager) and model_runner_output.sampled_token_ids):
        return
    answers = attached(scheduler, _Answers)
    for request in filter(None, map(scheduler.requests.get, drafts)):
        if grammars.is_reasoning(manager, request):
            row = model_runner_output.req_id_to_index[request.request_id]
            tokens = model_runner_output.sampled_token_ids[row]
            if (start := grammars.answer_start(manager, request, tokens)) is not None:
                answers.append((request, request.num_tokens + len(tokens), tokens[start:]))


@only_if("scheduler._overlay_answers")
def _feed_the_answers(_: object, scheduler: Scheduler) -> None:
    answers = attached(scheduler, _Answers)
    while answers:
        request, length, answer = answers.pop(0)
        # Not if the request has ended, or the step's tokens were discarded.
        if not request.is_finished() and request.num_tokens == length:
            structured = request.structured_output_request
            structured.reasoning_ended = True
            # Some releases note this index, and have then fed the grammar themselves.
            if answer and getattr(structured, "reasoning_end_token_index", None) is None:
                structured.grammar.accept_tokens(request.request_id, answer)


def _unpadded(tokens: list[int]) -> list[int]:
    return list(takewhile(_PADDING.__ne__, tokens))


def _waits_for_reasoning(manager: GrammarManager) -> bool:
    return grammars.has_reasoner(manager) and not manager.enable_in_reasoning
