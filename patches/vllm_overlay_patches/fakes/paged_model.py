"""A worker whose tokens depend on every cache slot that it reads, so that a stale block or image shows."""

import zlib
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import DraftTokenIds, LogprobsLists

from vllm_overlay_patches.fakes.engine import BLOCK_SIZE, allows, rows_by_request, runner_output
from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, STOP, THINK, encode
from vllm_overlay_patches.fakes.worker import Inert

_WORDS = encode('abcdefgh{}":, tide high low 0123')
_TOKENS_OF_THOUGHT = 3
_MASKED_DRAFT = -1


@dataclass
class _Row:
    request: Any
    """The `NewRequestData` from the `scheduler_output`."""
    tokens: list[int]
    blocks: list[int]
    computed: int
    drafts: list[int]


class PagedRunner:
    """Like vLLM's runners, it keeps each request's tokens and blocks, and reads only `scheduler_output`."""

    device = torch.device("cpu")

    def __init__(self, drafts: int) -> None:
        self.tokens_of: Callable[[str], list[int]]
        """The tokens of a request that starts or resumes. A `scheduler_output` for V1 omits them."""
        self.rows: dict[str, _Row] = {}
        self._drafts = drafts
        self._slots: dict[int, list[int]] = {}
        self._images: dict[str, int] = {}
        self._plan: Any = None
        self._drafted: list[str] = []

    def overlay_forget_requests(self) -> None:
        self.rows.clear()
        self._images.clear()
        self._plan = None

    def execute_model(self, scheduler_output: Any) -> Any:
        if self._plan is not None:
            raise RuntimeError("the last step was never sampled")
        self._follow(scheduler_output)
        if not scheduler_output.total_num_scheduled_tokens:
            return runner_output([], [])
        self._plan = scheduler_output
        return None

    def sample_tokens(self, masks: Any) -> Any:
        scheduler_output, self._plan = self._plan, None
        names, mask_rows = (
            list(scheduler_output.num_scheduled_tokens),
            self._masks_by_request(masks, scheduler_output),
        )
        sampled = [self._run(self.rows[name], scheduler_output, mask_rows.get(name)) for name in names]
        output, self._drafted = runner_output(names, sampled), names
        if any(self.rows[name].request.sampling_params.logprobs is not None for name in names):
            ids = np.array([token for tokens in sampled for token in tokens], dtype=int)[:, None]
            starts = np.cumsum([0, *map(len, sampled)]).tolist()
            output.logprobs = LogprobsLists(ids, -ids / 1000, np.ones(len(ids), dtype=int), starts)
        return output

    def take_draft_token_ids(self) -> Any:
        names = [name for name in self._drafted if name in self.rows]
        return DraftTokenIds(names, [list(self.rows[name].drafts) for name in names])

    def _follow(self, scheduler_output: Any) -> None:
        for name in scheduler_output.finished_req_ids:
            self.rows.pop(name, None)
        for image in scheduler_output.free_encoder_mm_hashes:
            self._images.pop(image, None)
        for new in scheduler_output.scheduled_new_reqs:
            tokens, blocks = self.tokens_of(new.req_id), list(new.block_ids[0])
            self.rows[new.req_id] = _Row(new, tokens, blocks, new.num_computed_tokens, [])
        cached = scheduler_output.scheduled_cached_reqs
        for name, blocks, computed in zip(
            cached.req_ids, cached.new_block_ids, cached.num_computed_tokens, strict=True
        ):
            if name in getattr(cached, "resumed_req_ids", ()):
                self.rows[name] = _Row(self.rows[name].request, self.tokens_of(name), [], computed, [])
            self.rows[name].blocks += blocks[0] if blocks else []
        for name, indices in scheduler_output.scheduled_encoder_inputs.items():
            for image in (self.rows[name].request.mm_features[index].identifier for index in indices):
                self._images[image] = zlib.crc32(image.encode())

    def _run(self, row: _Row, scheduler_output: Any, masks: Any) -> list[int]:
        name = row.request.req_id
        planned = scheduler_output.scheduled_spec_decode_tokens.get(name, [])
        # Under async scheduling, the `scheduler_output` has only placeholders for the draft tokens.
        drafts = [*row.drafts, *[_MASKED_DRAFT] * len(planned)][: len(planned)]
        for _ in range(scheduler_output.num_scheduled_tokens[name] - len(drafts)):
            self._write(row)
        if row.computed < len(row.tokens):
            return []
        sampled = []
        for index, draft in enumerate([*drafts, None]):
            sampled.append(self._choose(row, self._read(row), None if masks is None else masks[index]))
            row.tokens.append(sampled[-1])
            if sampled[-1] != draft or (masks is not None and planned[index] != draft):
                break
            self._write(row)
        row.drafts = self._draft(row)
        return sampled

    def _write(self, row: _Row) -> None:
        block, offset = divmod(row.computed, BLOCK_SIZE)
        self._slots.setdefault(row.blocks[block], [0] * BLOCK_SIZE)[offset] = self._embed(row, row.computed)
        row.computed += 1

    def _embed(self, row: _Row, position: int) -> int:
        adapter = row.request.lora_request.lora_int_id if row.request.lora_request else 0
        for image in row.request.mm_features or ():
            if 0 <= position - image.mm_position.offset < image.mm_position.length:
                return self._images[image.identifier] + adapter
        return row.tokens[position] + 10_000 * adapter

    def _read(self, row: _Row) -> list[int]:
        return [slot for block in row.blocks for slot in self._slots.get(block, ())][: row.computed]

    def _choose(self, row: _Row, context: list[int], mask: Any) -> int:
        wish = zlib.crc32(array("q", context))
        wishes = [*_WORDS[wish % len(_WORDS) :], *_WORDS, STOP]
        if row.tokens[-_TOKENS_OF_THOUGHT - 1 :][:1] == [THINK]:
            wishes.insert(0, END_OF_THOUGHT)
        return next(token for token in wishes if mask is None or allows(mask, token))

    def _draft(self, row: _Row) -> list[int]:
        """The first is right unless a grammar forbids it, and the others are guesses."""
        if not self._drafts:
            return []
        first = self._choose(row, [*self._read(row), self._embed(row, row.computed)], None)
        return [first, *_WORDS][: self._drafts]

    def _masks_by_request(self, masks: Any, scheduler_output: Any) -> dict[str, Any]:
        return (
            rows_by_request(masks, scheduler_output.scheduled_spec_decode_tokens, self._drafts)
            if masks
            else {}
        )


class Worker(Inert):
    def __init__(self, vllm_config: Any, **_: Any) -> None:
        drafts = vllm_config.speculative_config
        self.model_runner = runner = PagedRunner(drafts.num_speculative_tokens if drafts else 0)
        self.execute_model, self.sample_tokens = runner.execute_model, runner.sample_tokens
        self.take_draft_token_ids = runner.take_draft_token_ids
