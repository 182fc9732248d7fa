"""One scheduler's failed requests, from when an error is caught until the request is ended.

An error may be caught only while a ledger is open for its request: otherwise nothing would end that request.
"""

from typing import Any

from vllm_overlay_patches.requests.containment import blame

_KEPT_AS = "_overlay_ledger"

open_ledgers: list["Ledger"] = []
"""Those of the schedulers that are in a guarded call. Not a context variable: masks are filled in threads."""


class Unusable(Exception):
    """The client's grammar is at fault."""


class Ledger:
    def __init__(self) -> None:
        self.requests: dict[str, Any] = {}
        """Those that the guarded call began with: a request can finish before its grammar is advanced."""
        self.failed: dict[str, str] = {}
        """Why each of these requests must end. Compiler threads add to it too."""
        self.refused: set[str] = set()
        """The requests whose grammar has turned down a token."""
        self.is_read = False
        """The scheduler has been seen to go through the code that ends them."""

    def note(self, request_id: str, doing: str, error: BaseException) -> None:
        reason = blame.report(request_id, doing, error)
        self.failed.setdefault(request_id, unusable(error) if isinstance(error, Unusable) else reason)


def unusable(error: BaseException) -> str:
    return f"{blame.CLIENTS_FAULT}the grammar cannot be used: {' '.join(str(error).split())}"


def ledger_of(scheduler: Any) -> Ledger:
    ledger: Ledger | None = vars(scheduler).get(_KEPT_AS)
    return ledger or vars(scheduler).setdefault(_KEPT_AS, Ledger())


def contain(request_id: str, doing: str, error: BaseException) -> None:
    """Raises the error again, unless its request is sure to be ended."""
    ledger = _open_for(request_id)
    if ledger is None or not blame.is_one_requests(error):
        raise error
    ledger.note(request_id, doing, error)


def note_refusal(request_id: str) -> None:
    if ledger := _open_for(request_id):
        ledger.refused.add(request_id)


def _open_for(request_id: str) -> Ledger | None:
    return next((each for each in open_ledgers[:] if request_id in each.requests), None)
