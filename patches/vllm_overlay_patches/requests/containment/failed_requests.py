"""Holds an engine's failed requests from when an error is caught until the scheduler has ended them."""

from contextvars import ContextVar

from vllm_overlay_patches.common import failures
from vllm_overlay_patches.compat.scheduler import Request
from vllm_overlay_patches.requests.containment import blame


class Unusable(Exception):
    """The client's grammar is at fault, and not the server."""


class StepFailures:
    """What has gone wrong during one call of `update_from_output`."""

    def __init__(self, requests: dict[str, Request]) -> None:
        self.requests = requests
        """A copy of the scheduler's, since a request can finish and leave before its grammar is advanced."""
        self.ended: list[tuple[Request, str]] = []
        self.compile_errors: dict[str, BaseException] = {}
        self.rejected: dict[str, Request] = {}
        """The requests whose grammar has raised, or has rejected a sampled token."""


current_step: ContextVar[StepFailures | None] = ContextVar("current_step", default=None)
"""This is set only during `update_from_output`, at whose end the failed requests are ended."""


class FailedRequests:
    """It is attached to the `StructuredOutputManager`, which compiler threads can reach too."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}
        self.will_be_ended = False
        """It is known that the scheduler's `update_from_output` goes through this patch."""

    def add(self, request_id: str, doing: str, error: BaseException) -> None:
        reason = blame.report(request_id, doing, error)
        self.reasons.setdefault(request_id, unusable(error) if isinstance(error, Unusable) else reason)

    def reject(self, request_id: str, doing: str, error: BaseException | None = None) -> bool:
        """Returns False, for a rejected token. The error is raised again unless its request will be ended."""
        step = current_step.get()
        if step and request_id in step.requests and (error is None or failures.is_survivable(error)):
            step.rejected[request_id] = step.requests[request_id]
            if error is not None:
                self.add(request_id, doing, error)
        elif error is not None:
            raise error
        return False


def unusable(error: BaseException) -> str:
    return f"{failures.CLIENTS_FAULT}the grammar cannot be used: {' '.join(str(error).split())}"
