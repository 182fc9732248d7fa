"""Decides which of the journal's requests are in the scheduler, which wait, and which are ended."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vllm.v1.engine import FinishReason

from vllm_overlay_patches.common import counters, failures
from vllm_overlay_patches.compat.engine import Engine, steps_in_flight
from vllm_overlay_patches.compat.scheduler import ByClient, put_output
from vllm_overlay_patches.engine.recovery import grammars, log, replay
from vllm_overlay_patches.engine.recovery.journal import Entry, Journal
from vllm_overlay_patches.engine.recovery.triage import Triage


class ReplayQueue:
    def __init__(self, engine: Engine) -> None:
        self.journal = Journal()
        self.has_pending_replays = False
        """A request is waiting to be replayed, or an error is waiting to be sent."""
        self.is_admitting = False
        self._engine = engine
        self._triage = Triage(engine, self.journal, self._end)
        self._endings: list[tuple[Entry, FinishReason, str | None]] = []
        self._second_chances: list[Entry] = []

    def can_take(self, request: Any) -> bool:
        known = self.journal.get(request.request_id)
        return hasattr(request, "_overlay_arrival") and (known is None or known.first.resumable)

    def take(self, request: Any, give_to_scheduler: Callable[[], None]) -> Callable[[], None]:
        """Journals a request or an input chunk, and returns what is then to be done to the scheduler."""
        is_new = self.journal.get(request.request_id) is None
        entry = self.journal.add(request._overlay_arrival)
        if is_new:
            entry.request = request
            entry.turns[0].sent += getattr(request, "_overlay_already_sent", ())
            entry.is_admitted = not (self._refuse_if_known(entry) or self._triage.is_holding)
        if entry.is_admitted:
            return give_to_scheduler
        # A request with streaming input that was idle during a recovery is not in the new scheduler.
        is_free = not (self._triage.is_holding or entry in self._second_chances)
        return partial(self._admit, [entry] if is_free else [])

    def drop(self, names: list[str] | None) -> None:
        for entry in self.journal if names is None else filter(None, map(self.journal.get, names)):
            if names is None and not entry.is_admitted:  # vLLM itself tells the clients of admitted requests
                self._send(entry, FinishReason.ABORT)
            self.journal.forget(entry.name)
        self._wake_if_due()

    def note_ending(self, output: Any) -> None:
        if (entry := self.journal.get(output.request_id)) is None:
            return
        if output.finish_reason not in (FinishReason.ERROR, FinishReason.ABORT):
            self._triage.note_served(entry)
            self.journal.end_turn(entry)
        elif entry.has_had_second_chance or not _may_be_chance(entry, output):
            self.journal.forget(entry.name)
        else:
            log.logger.warning("vllm-overlay: request %r is replayed once before it is given up", entry.name)
            output.request_id, sent = failures.NO_REQUEST, entry.turns[0].sent
            del sent[len(sent) - len(output.new_token_ids) :]  # the client never gets these tokens
            entry.has_had_second_chance, entry.is_admitted, self.has_pending_replays = True, False, True
            self._second_chances.append(entry)

    def start_afresh(self, error: BaseException) -> None:
        """Call this once the scheduler has been replaced."""
        for entry in self.journal:
            entry.is_admitted = False
        self._second_chances.clear()
        self._triage.fault(error)
        self.has_pending_replays = True
        self._wake_if_due()

    def admit_the_due(self) -> None:
        """Call this only at the start of a step, so that no old draft tokens reach a replayed request."""
        # The output of a step in flight would be taken for the new request's.
        in_flight = {
            name
            for scheduler_output in steps_in_flight(self._engine)
            for name in scheduler_output.num_scheduled_tokens
        }
        ready = [each for each in self._second_chances if each.name not in in_flight]
        self._second_chances = [each for each in self._second_chances if each.name in in_flight]
        self._admit(ready)
        while self._triage.is_due():
            self._admit([each for each in self._triage.next_to_run() if each not in self._second_chances])

    def with_endings(self, by_client: ByClient) -> ByClient:
        for entry, ending, reason in self._endings:
            put_output(by_client, entry.client, entry.name, finish_reason=ending, stop_reason=reason)
        self._endings.clear()
        self._wake_if_due()
        self.has_pending_replays = bool(self._triage.is_holding or self._second_chances)
        return by_client

    def _admit(self, entries: list[Entry]) -> None:
        self.is_admitting = True
        try:
            for entry in entries:
                if entry.turns and not entry.is_admitted and not self._refuse_if_known(entry):
                    try:
                        replay.add_again(self._engine, entry)
                    except replay.NotReplayable as obstacle:
                        self._end(entry, f"the engine had to replay it, and {obstacle}")
        finally:
            self.is_admitting = False

    def _refuse_if_known(self, entry: Entry) -> bool:
        if reason := self._triage.reason_to_refuse(entry):
            self._end(entry, reason, counters.REFUSED)
        return bool(reason)

    def _end(self, entry: Entry, reason: str, outcome: str = counters.CONTAINED) -> None:
        log.logger.error("vllm-overlay: request %r ends in an error, since %s", entry.name, reason)
        counters.count(log.PATCH, outcome, self._engine.scheduler)
        self._send(entry, FinishReason.ERROR, failures.UNSERVABLE + reason)
        self.journal.forget(entry.name)

    def _send(self, entry: Entry, ending: FinishReason, reason: str | None = None) -> None:
        self._endings.append((entry, ending, reason))
        self.has_pending_replays = True
        self._wake_if_due()

    def _wake_if_due(self) -> None:
        """vLLM steps only while its scheduler has work, and a finished request id counts as work."""
        if self.has_pending_replays and (self._endings or self._second_chances or self._triage.is_due()):
            self._engine.scheduler.finished_req_ids.add(failures.NO_REQUEST)


def _may_be_chance(entry: Entry, output: Any) -> bool:
    """Tells whether a request was ended for an error that might not happen again."""
    is_clients_fault = str(output.stop_reason).startswith(failures.CLIENTS_FAULT)
    is_error = output.finish_reason == FinishReason.ERROR
    return is_error and not is_clients_fault and not grammars.did_not_compile(entry.request)
