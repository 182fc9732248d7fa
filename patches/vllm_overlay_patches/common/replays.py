"""How a request that is sent to a new engine brings along the tokens that its client already has."""

import json
from typing import Any, NamedTuple

from msgspec.structs import replace

# vLLM copies only the W3C tracing headers from an HTTP request, so no client can set this one.
_HEADER = "vllm-overlay-replay"


class Progress(NamedTuple):
    sent: list[int]
    num_cached_tokens: int


def with_progress(arrival: Any, progress: Progress | None) -> Any:
    """A request that has no output yet is simply sent again."""
    if not (progress and progress.sent):
        return arrival
    return replace(arrival, trace_headers={**(arrival.trace_headers or {}), _HEADER: json.dumps(progress)})


def take_progress(arrival: Any) -> Progress | None:
    """Removes the header, which the scheduler would otherwise send back with every output."""
    if not (arrival.trace_headers and _HEADER in arrival.trace_headers):
        return None
    progress = Progress(*json.loads(arrival.trace_headers.pop(_HEADER)))
    arrival.trace_headers = arrival.trace_headers or None
    return progress
