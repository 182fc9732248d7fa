"""A fake model runner that reads only `scheduler_output`, and writes nonsense after reading a wrong state."""

import copy
from dataclasses import dataclass, field
from typing import Any

from vllm_overlay_patches.fakes.simulation import language
from vllm_overlay_patches.fakes.simulation.history import (
    CHUNKED,
    CONTEXT,
    RECURRENT,
    SLIDING,
    WINDOW,
    Image,
    Setup,
)
from vllm_overlay_patches.fakes.simulation.memory import Memory

Groups = list[tuple[str, int]]
"""The kind and the block size of each KV cache group."""


class WorkerDies(Exception):
    """This is raised where a real runner would raise, or would write out of bounds."""


@dataclass
class Row:
    request: Any
    prompt_length: int
    tokens: list[int]
    tables: list[list[int]]
    computed: int
    drafts: list[int] = field(default_factory=list)
    states: list[int] = field(default_factory=list)
    """What the cache should hold, up to the end of the step."""
    state_block: int | None = None
    """The index of the block in which the last step left the Mamba state."""
    is_sound: bool = True


def pictures_of(request: Any) -> list[language.Picture]:
    places = ((each.mm_position, each.identifier) for each in request.mm_features or ())
    return [(place.offset, Image(place.length, name)) for place, name in places]


def adapter_of(request: Any) -> int:
    return int(request.lora_request.lora_int_id) if request.lora_request else 0


def first_read(kind: str, position: int) -> int:
    """The earliest token that attention of this kind sees from there."""
    return {SLIDING: max(0, position - WINDOW + 1), CHUNKED: position // WINDOW * WINDOW}.get(kind, 0)


class Runner:
    def __init__(self, setup: Setup, groups: Groups) -> None:
        self.memory, self.groups, self.rows = Memory([size for _, size in groups]), groups, dict[str, Row]()
        self._setup, self._images = setup, dict[str, int]()
        self._last_batch: list[str] = []

    def follow(self, scheduler_output: Any) -> None:
        for name in scheduler_output.finished_req_ids:
            self.rows.pop(name, None)
        for name in scheduler_output.free_encoder_mm_hashes:
            self._images.pop(name, None)
        for new in scheduler_output.scheduled_new_reqs:
            tokens = list(getattr(new, "prefill_token_ids", None) or new.prompt_token_ids)
            tables = list(map(list, new.block_ids))
            self.rows[new.req_id] = Row(
                new, len(new.prompt_token_ids), tokens, tables, new.num_computed_tokens
            )
        for index, name in enumerate(scheduler_output.scheduled_cached_reqs.req_ids):
            self._go_on(self.rows[name], scheduler_output.scheduled_cached_reqs, index)
        for name, indices in scheduler_output.scheduled_encoder_inputs.items():
            pictures = pictures_of(self.rows[name].request)
            self._images.update((pictures[index][1].name, pictures[index][1].length) for index in indices)

    def clear_new_blocks(self, scheduler_output: Any) -> None:
        for block in getattr(scheduler_output, "new_block_ids_to_zero", None) or ():
            self.memory.pop(block, None)
        if copies := getattr(
            scheduler_output, "kv_cache_block_copies", None
        ):  # where a hit ends inside a block
            self.memory.copy_from(copy.copy(self.memory), *zip(*(each[:2] for each in copies), strict=True))

    def run(self, scheduler_output: Any) -> dict[str, list[int]]:
        """As in a real layer, every row writes before any reads."""
        rows = {name: self.rows[name] for name in scheduler_output.num_scheduled_tokens}
        if len({adapter_of(row.request) for row in rows.values()} - {0}) > self._setup.adapters:
            raise WorkerDies("a step has more adapters than there are slots")
        drafts = {name: self._drafts_for(name, scheduler_output) for name in rows}
        for name, row in rows.items():
            self._write(row, scheduler_output.num_scheduled_tokens[name], drafts[name])
        self._last_batch = list(rows)
        return {name: self._sample(row, drafts[name]) for name, row in rows.items()}

    def _go_on(self, row: Row, cached: Any, index: int) -> None:
        name, outputs = cached.req_ids[index], cached.num_output_tokens[index]
        del row.tokens[row.prompt_length + outputs :]
        if name in getattr(cached, "resumed_req_ids", ()):
            row.tables, row.computed, row.state_block = [[] for _ in row.tables], CONTEXT, None
            if self._setup.async_scheduling and outputs:
                row.tokens[row.prompt_length :] = cached.all_token_ids[name][-outputs:]
        # With drafts in flight, the scheduler takes all of them to be accepted.
        row.computed = min(row.computed, cached.num_computed_tokens[index])
        for table, blocks in zip(row.tables, cached.new_block_ids[index] or (), strict=False):
            table += blocks

    def _drafts_for(self, name: str, scheduler_output: Any) -> list[int]:
        planned: list[int] = scheduler_output.scheduled_spec_decode_tokens.get(name, [])
        own = self.rows[name].drafts if self._setup.async_scheduling and name in self._last_batch else []
        return [*own, *planned][: len(planned)] if own else list(planned)

    def _write(self, row: Row, count: int, drafts: list[int]) -> None:
        start, end, pictures = row.computed, row.computed + count, pictures_of(row.request)
        if count <= len(drafts) or max(end, len(row.tokens)) > CONTEXT:
            raise WorkerDies("a row has no token, or more than it can hold")
        known = language.embedded(row.tokens, pictures)[: end - len(drafts)]
        values = [*known, *[language.NONSENSE] * (end - len(drafts) - len(known)), *drafts]
        del row.states[start:]
        row.states += language.states(
            values[len(row.states) :], (row.states or [adapter_of(row.request)])[-1]
        )
        row.is_sound = True
        for offset, image in pictures:
            if offset < end and start < offset + image.length:
                if self._images.get(image.name) != image.length:
                    raise WorkerDies("the encoder's cache lacks an image, or has it in another size")
                row.is_sound &= not (self._setup.whole_images and end < offset + image.length)
        for group, (kind, size) in enumerate(self.groups):
            if len(row.tables[group]) * size < end:
                raise WorkerDies("a row is longer than its blocks")
            if kind != RECURRENT:
                self.memory.write(group, row.tables[group], start, row.states[start:])

    def _sample(self, row: Row, drafts: list[int]) -> list[int]:
        start, end = row.computed, len(row.states)
        is_sound = row.is_sound and all(self._reads_right(row, group) for group in range(len(self.groups)))
        row.computed, sampled = end - len(drafts), []
        for draft in [*drafts, None] if row.computed >= len(row.tokens) else ():
            sampled.append(language.word(row.states[row.computed - 1]) if is_sound else language.NONSENSE)
            if sampled[-1] != draft:
                break
            row.computed += 1
        for group, (kind, _) in enumerate(self.groups):
            if kind == RECURRENT:
                self._leave_states(row, group, len(drafts), is_sound)
            elif not is_sound:
                self.memory.write(group, row.tables[group], start, [0] * (end - start))
        row.tokens += sampled
        row.drafts = self._draft(row.states[row.computed - 1], sampled[-1]) if sampled else []
        return sampled

    def _reads_right(self, row: Row, group: int) -> bool:
        (kind, size), table, start = self.groups[group], row.tables[group], row.computed
        if kind != RECURRENT:
            first = first_read(kind, start)
            return self.memory.holds(group, table, first, row.states[first:])
        index = (start - 1) // size if row.state_block is None else row.state_block
        return not start or self.memory.holds(group, [table[index]], 0, [row.states[start - 1]])

    def _leave_states(self, row: Row, group: int, drafts: int, is_sound: bool) -> None:
        """In the step's last block and one more for each draft. A block's end among those is then filled."""

        def put(index: int, tokens: int) -> None:
            self.memory.write(group, [row.tables[group][index]], 0, [row.states[tokens - 1] * is_sound])

        size, sure = self.groups[group][1], len(row.states) - drafts
        last = (len(row.states) - 1) // size
        for ahead in range(drafts + 1):
            put(last + ahead, sure + ahead)
        row.state_block = last + row.computed - sure
        if (boundary := row.computed // size * size) >= sure:
            put(boundary // size - 1, boundary)

    def _draft(self, state: int, token: int) -> list[int]:
        """The number of correct draft tokens varies."""
        drafts, right = [], state % (self._setup.drafts + 1)
        for ahead in range(self._setup.drafts):
            [state] = language.states([token], state)
            drafts.append(token := language.word(state) + (ahead >= right))
        return drafts
