"""One engine's failed requests, from when an error is caught until the request is ended.

It is attached to the grammar manager, which both the scheduler and the grammars' makers reach.
"""

import sys
import traceback
from types import FrameType
from typing import Any

from vllm_overlay.steps import Function, call_awaiting
from vllm_overlay_patches.compat.scheduler import Request
from vllm_overlay_patches.requests.containment import blame
from vllm_overlay_patches.seams import failures

MISHAPS = "_overlay_mishaps"
_ADVANCING = "advancing its grammar"


class Unusable(Exception):
    """The client's grammar is at fault."""


class Mishaps:
    """A scheduler has this only while it reads a step in which a request fails."""

    def __init__(self) -> None:
        self.ended: list[tuple[Request, str]] = []
        self.compile_errors: dict[str, BaseException] = {}
        self.requests: dict[str, Request] = {}
        """Those whose grammar has raised, or has turned down a token."""


def mishaps_of(scheduler: object) -> Mishaps:
    found: Mishaps = vars(scheduler).setdefault(MISHAPS, Mishaps())
    return found


class Ledger:
    _overlay_as = "_overlay_ledger"

    def __init__(self) -> None:
        self.failed: dict[str, str] = {}
        """Why each of these requests must end. Compiler threads add to it too."""
        self.reader: Function | None = None
        """The step that ends them, if the scheduler goes through it. An override must first be seen to."""
        self.unguard: Function | None = None
        """Takes the guard off the manager's `accept_tokens`, while it has one."""

    def note(self, request_id: str, doing: str, error: BaseException) -> None:
        reason = blame.report(request_id, doing, error)
        self.failed.setdefault(request_id, unusable(error) if isinstance(error, Unusable) else reason)

    def fail(self, name: str, error: BaseException | None = None, doing: str = _ADVANCING) -> bool:
        """Returns a refusal. An error is raised again, unless its request is sure to be ended."""
        is_handed_over = (error is None or failures.is_survivable(error)) and self._hand_over(name)
        if error is not None:
            if not is_handed_over:
                raise error
            self.note(name, doing, error)
        return False

    def _hand_over(self, name: str) -> bool:
        """False unless the reader is still to come. Asking the stack costs a step nothing until one fails."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
        for depth, frame in enumerate(frames):
            if self.reader and (arguments := call_awaiting(self.reader, frame)):
                scheduler = arguments[0]
                # A request can finish, and leave, before its grammar is advanced.
                if request := scheduler.requests.get(name) or _held_in(frames[:depth], name):
                    mishaps_of(scheduler).requests[name] = request
                return request is not None
        return False


def _held_in(frames: list[FrameType], name: str) -> Any:
    kind = sys.modules["vllm.v1.request"].Request
    held = (each for frame in frames for each in frame.f_locals.values())
    return next((each for each in held if isinstance(each, kind) and each.request_id == name), None)


def unusable(error: BaseException) -> str:
    return f"{failures.CLIENTS_FAULT}the grammar cannot be used: {' '.join(str(error).split())}"
