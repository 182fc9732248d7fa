"""vLLM checks once a step whether a request is reasoning, but reasoning can end among draft tokens.

The tokens after its end must be validated as drafts, masked, and then fed to the grammar.
"""

from itertools import takewhile

from vllm_overlay import Target, attached
from vllm_overlay_patches.compat import grammars
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.compat.scheduler import (
    DraftTokenIds,
    GrammarManager,
    GrammarOutput,
    ModelRunnerOutput,
    Request,
    Scheduler,
    SchedulerOutput,
)
from vllm_overlay_patches.hook_points.scheduler import DRAFT_TOKENS, GRAMMAR_BITMASK, UPDATE_FROM_OUTPUT

_PADDING = -1


class _Answers(list[tuple[Request, int, list[int]]]):
    """The answers that begin in this step: each request, its length after the step, and the first tokens."""


def constrain_drafts(target: Target) -> None:
    probes.checks_reasoning_once_a_step.require(target)
    DRAFT_TOKENS.before(target, _keep_valid_drafts)
    GRAMMAR_BITMASK.after(target, _mask_the_answer)
    UPDATE_FROM_OUTPUT.before(target, _find_the_answers)
    UPDATE_FROM_OUTPUT.after(target, _feed_the_answers)


def _keep_valid_drafts(scheduler: Scheduler, draft_token_ids: DraftTokenIds) -> None:
    manager, drafts = scheduler.structured_output_manager, draft_token_ids.draft_token_ids
    if manager.backend is None or not (_waits_for_reasoning(manager) or _PADDING in set().union(*drafts)):
        return
    for index, request in enumerate(map(scheduler.requests.get, draft_token_ids.req_ids)):
        if request is not None and (structured := request.structured_output_request) is not None:
            draft = drafts[index] = _unpadded(drafts[index])
            if (start := grammars.answer_start(manager, request, draft)) is not None:
                draft[start:] = structured.grammar.validate_tokens(draft[start:])


def _mask_the_answer(
    masks: GrammarOutput | None, scheduler: Scheduler, scheduler_output: SchedulerOutput
) -> None:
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


def _find_the_answers(
    scheduler: Scheduler, scheduler_output: SchedulerOutput, model_runner_output: ModelRunnerOutput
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


def _feed_the_answers(_: object, scheduler: Scheduler) -> None:
    answers = attached(scheduler, _Answers)
    while answers:
        request, length, answer = answers.pop(0)
        # The request may have finished, or the step's tokens may have been discarded.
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
