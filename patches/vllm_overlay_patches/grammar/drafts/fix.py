"""vLLM decides once a step whether a request is reasoning, though a step with drafts can hold the change.

The tokens after the end of reasoning must be checked as drafts, masked, and then fed to the grammar.
"""

import importlib
from itertools import chain, takewhile
from typing import Any

from vllm_overlay import NotFound, NotNeeded, Target
from vllm_overlay.target import Function
from vllm_overlay_patches.grammar.drafts.reasoning import answer_start, has_reasoner, is_reasoning

_PADDING = -1


def mend_drafts(target: Target) -> None:
    manager = importlib.import_module("vllm.v1.structured_output").StructuredOutputManager
    if hasattr(manager, "accept_tokens"):
        raise NotNeeded("this release finds where the grammar starts within a draft")
    if not hasattr(manager, "should_advance"):
        raise NotFound("the grammar manager has no should_advance")
    for name in ("update_draft_token_ids", "update_draft_token_ids_in_output"):
        if target.has(f"Scheduler.{name}"):
            target.wrap(f"Scheduler.{name}", _with_valid_drafts, ["self", "draft_token_ids"])
    target.wrap("Scheduler.get_grammar_bitmask", _masking_the_answer, ["self", "scheduler_output"])
    target.wrap(
        "Scheduler.update_from_output",
        _feeding_the_answer,
        ["self", "scheduler_output", "model_runner_output"],
    )
    target.watch_subclasses("Scheduler")


def _unpadded(tokens: list[int]) -> list[int]:
    return list(takewhile(_PADDING.__ne__, tokens))


def _with_valid_drafts(stock_update: Function) -> Function:
    def update(self: Any, draft_token_ids: Any, *args: Any, **kwargs: Any) -> Any:
        manager, drafts = self.structured_output_manager, draft_token_ids.draft_token_ids
        if has_reasoner(manager) or _PADDING in chain.from_iterable(drafts):
            for index, name in enumerate(draft_token_ids.req_ids):
                request = self.requests.get(name)
                if request is not None and request.structured_output_request is not None:
                    drafts[index] = _valid_part(manager, request, _unpadded(drafts[index]))
        return stock_update(self, draft_token_ids, *args, **kwargs)

    return update


def _valid_part(manager: Any, request: Any, draft: list[int]) -> list[int]:
    if not is_reasoning(manager, request) or (start := answer_start(manager, request, draft)) is None:
        return draft
    return [*draft[:start], *request.structured_output_request.grammar.validate_tokens(draft[start:])]


def _masking_the_answer(stock_masks: Function) -> Function:
    def get_grammar_bitmask(self: Any, scheduler_output: Any) -> Any:
        masks = stock_masks(self, scheduler_output)
        manager, drafts = self.structured_output_manager, scheduler_output.scheduled_spec_decode_tokens
        if masks is not None and drafts and has_reasoner(manager):
            row = 0
            for name in masks.structured_output_request_ids:
                request, draft = self.requests[name], drafts.get(name, [])
                if draft and is_reasoning(manager, request):
                    _mask_after_reasoning(manager, request, _unpadded(draft), row)
                row += 1 + len(draft)
        return masks

    return get_grammar_bitmask


def _mask_after_reasoning(manager: Any, request: Any, draft: list[int], first_row: int) -> None:
    if (start := answer_start(manager, request, draft)) is None:
        return
    grammar, accepted = request.structured_output_request.grammar, 0
    for position in range(start, len(draft) + 1):
        if grammar.is_terminated():
            break
        grammar.fill_bitmask(manager._grammar_bitmask, first_row + position)
        if position == len(draft) or not grammar.accept_tokens(request.request_id, [draft[position]]):
            break
        accepted += 1
    if accepted:
        grammar.rollback(accepted)


def _feeding_the_answer(stock_update: Function) -> Function:
    def update_from_output(self: Any, scheduler_output: Any, model_runner_output: Any) -> Any:
        manager, drafts = self.structured_output_manager, scheduler_output.scheduled_spec_decode_tokens
        if not (drafts and has_reasoner(manager) and model_runner_output.sampled_token_ids):
            return stock_update(self, scheduler_output, model_runner_output)
        answers = []
        for name in drafts:
            if is_reasoning(manager, request := self.requests.get(name)):
                tokens = model_runner_output.sampled_token_ids[model_runner_output.req_id_to_index[name]]
                if (start := answer_start(manager, request, tokens)) is not None:
                    answers.append((request, request.num_tokens + len(tokens), tokens[start:]))
        outputs = stock_update(self, scheduler_output, model_runner_output)
        for request, length, answer in answers:
            # Not if the request has ended, or the step's tokens were discarded.
            if not request.is_finished() and request.num_tokens == length:
                _start_grammar(request, answer)
        return outputs

    return update_from_output


def _start_grammar(request: Any, answer: list[int]) -> None:
    structured = request.structured_output_request
    structured.reasoning_ended = True
    # Some releases note this index, and have then fed the grammar themselves.
    if answer and getattr(structured, "reasoning_end_token_index", None) is None:
        structured.grammar.accept_tokens(request.request_id, answer)
