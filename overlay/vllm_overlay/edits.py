"""Makes and undoes changes to attributes, a whole group at a time.

New values are built outside the lock: building runs other people's code, which may import,
and waiting for an import while holding a lock can deadlock.
"""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

from vllm_overlay import aliases

ABSENT: Any = object()

lock = threading.RLock()
os.register_at_fork(
    before=lock.acquire,
    after_in_parent=lock.release,
    after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
)


class Edit:
    def __init__(self, owner: object, name: str, build: Callable[[Any], object], stays: bool = False) -> None:
        """`build` makes the new value from the old one, which is ABSENT unless the owner itself holds it.

        An edit that `stays` changes no behaviour by itself, so it does no harm if it cannot be undone.
        """
        self.owner, self.name, self.build, self.stays = owner, name, build, stays
        self.slot, self.before, self.after = (id(owner), name), ABSENT, ABSENT

    def current(self) -> object:
        return vars(self.owner).get(self.name, ABSENT)

    def write(self, value: object) -> None:
        if value is ABSENT:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, value)


_made: list[Edit] = []


def commit(edits: Sequence[Edit]) -> None:
    """Makes every edit, or raises having made none."""
    for _ in range(100):
        planned: dict[tuple[int, str], object] = {}
        for edit in edits:
            edit.before = planned.get(edit.slot, edit.current())
            edit.after = planned[edit.slot] = edit.build(edit.before)
        with lock:
            if _write_all(edits):
                _made.extend(edits)
                for edit in edits:
                    _follow_aliases(edit, edit.before, edit.after)
                return
    raise RuntimeError("something else keeps changing the same attributes")


def undo(edits: Iterable[Edit]) -> list[str]:
    """Undoes edits and keeps later ones. Returns the names that stay, because other code has wrapped them."""
    return [edit.name for edit in reversed(list(edits)) if not (_undo_one(edit) or edit.stays)]


def _write_all(edits: Sequence[Edit]) -> bool:
    written: list[Edit] = []
    try:
        for edit in edits:
            if edit.current() is not edit.before:
                return False
            edit.write(edit.after)
            written.append(edit)
        written.clear()
        return True
    finally:
        for edit in reversed(written):
            edit.write(edit.before)


def _undo_one(edit: Edit) -> bool:
    while True:
        with lock:
            chain = [made for made in _made[_made.index(edit) :] if made.slot == edit.slot]
            top = edit.current()
            successors = [*(later.before for later in chain[1:]), top]
            if any(link.after is not value for link, value in zip(chain, successors, strict=True)):
                return False
        values = [edit.before]
        for later in chain[1:]:
            values.append(later.build(values[-1]))
        with lock:
            if edit.current() is top:
                edit.write(values[-1])
                _follow_aliases(edit, top, values[-1])
                for later, before, after in zip(chain[1:], values, values[1:], strict=False):
                    later.before, later.after = before, after
                _made.remove(edit)
                return True


def _follow_aliases(edit: Edit, old: object, new: object) -> None:
    if isinstance(edit.owner, ModuleType) and new is not ABSENT and new is not old:
        stock = next(made.before for made in _made if made.slot == edit.slot)
        if aliases.defined_in(edit.owner, stock):
            aliases.rebind(old, new)
