"""The KV cache. A block holds one group's states, and whatever is written to it replaces another's."""

from collections.abc import Sequence


class Memory(dict[int, tuple[int, list[int]]]):
    def __init__(self, block_sizes: Sequence[int] = ()) -> None:
        self._sizes = block_sizes

    def write(self, group: int, table: Sequence[int], start: int, states: Sequence[int]) -> None:
        position, size = start, self._sizes[group]
        while position < start + len(states):
            index, offset = divmod(position, size)
            part = states[position - start : position - start + size - offset]
            if self.get(table[index], (None,))[0] != group:
                self[table[index]] = group, [0] * size
            self[table[index]][1][offset : offset + len(part)] = part
            position += len(part)

    def holds(self, group: int, table: Sequence[int], start: int, states: Sequence[int]) -> bool:
        slots, size = list[int](), self._sizes[group]
        for block in table[start // size : -(-(start + len(states)) // size)]:
            owner, contents = self.get(block, (None, []))
            if owner != group or not block:  # block 0 is vLLM's null block
                return False
            slots += contents
        return slots[start % size :][: len(states)] == states

    def copy_from(self, other: "Memory", sources: Sequence[int], targets: Sequence[int]) -> None:
        for source, target in zip(sources, targets, strict=True):
            group, slots = other.get(source, (-1, []))
            self[target] = group, list(slots)
