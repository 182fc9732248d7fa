"""Keeps each live request as it was sent, and turns it into the message that replays it.

An entry hangs on the output processor's `RequestState`, so it ends with the request. The tokens are those
that vLLM's detokenizer already keeps, so nothing is done for each token.
"""

import copy
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from vllm_overlay_patches.common import arrivals, counters, failures, replays
from vllm_overlay_patches.compat.front_end import OutputProcessor
from vllm_overlay_patches.health import log
from vllm_overlay_patches.health.restart.in_engine import PATCH


@dataclass(eq=False)
class Entry:
    arrival: Any
    """vLLM's `EngineCoreRequest`, with the data of all its multimodal items."""
    engine: bytes
    is_in_the_engine: bool = False
    may_move: bool = True
    """It may go to another data-parallel engine. It does so only once, since it might kill that one too."""
    progress: replays.Progress | None = None
    """What its client had been sent when its engine last died."""

    @cached_property
    def fingerprint(self) -> str:
        return arrivals.fingerprint(self.arrival).hex()

    def as_message(self) -> Any:
        return replays.with_progress(self.arrival, self.progress)

    def as_trial(self, tokens: int) -> Any:
        """Returns a copy that goes on for only so many tokens, and whose outputs reach no client."""
        params = copy.copy(self.arrival.sampling_params)
        if params is not None:
            enough = tokens + (len(self.progress.sent) if self.progress else 0)
            params.max_tokens = min(params.max_tokens or enough, enough)
            params.min_tokens = min(params.min_tokens, params.max_tokens)
        request_id = f"vllm-overlay trial {uuid.uuid4().hex}"
        return replace(self.as_message(), request_id=request_id, sampling_params=params)


class Journal:
    def __init__(self, outputs: OutputProcessor) -> None:
        self._states = outputs.request_states

    def __iter__(self) -> Iterator[Entry]:
        """Yields the entries in the order in which their requests arrived."""
        return filter(None, [vars(state).get("_overlay_entry") for state in self._states.values()])

    def add(self, arrival: Any, engine: bytes) -> Entry | None:
        """Returns None for a message that no client waits for. Streaming input keeps its first entry."""
        if (state := self._states.get(arrival.request_id)) is None:
            return None
        entry = Entry(arrival, engine, may_move=arrival.data_parallel_rank is None and not arrival.resumable)
        found: Entry = vars(state).setdefault("_overlay_entry", entry)
        return found

    def note_loss(self, entry: Entry) -> bool:
        """Call this when the request's engine has died. Returns False if the request had to be ended."""
        entry.is_in_the_engine = False
        state = self._states[entry.arrival.request_id]
        if entry.arrival.resumable:
            self.end(entry, "its engine was restarted, and streaming input cannot be replayed")
        elif getattr(entry.arrival.pooling_params, "late_interaction_params", None):
            self.end(entry, "its engine was restarted, and has lost the query's embeddings")
        else:
            sent = list(state.detokenizer.output_token_ids) if state.detokenizer else []
            entry.progress = replays.Progress(sent, state.num_cached_tokens)
            return True
        return False

    def end(self, entry: Entry, reason: str, outcome: str = counters.CONTAINED) -> None:
        """vLLM raises the error in the request's own task, and then aborts the request."""
        request_id = entry.arrival.request_id
        log.logger.error("vllm-overlay: request %r ends in an error, since %s", request_id, reason)
        counters.count(PATCH, outcome)
        state = self._states[request_id]
        del state._overlay_entry
        state.queue.put(failures.RequestFailed(failures.UNSERVABLE + reason))
