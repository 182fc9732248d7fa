"""Access to the record that a load-balancing `EngineCoreClient` keeps of which engine has which request."""

from collections import Counter
from typing import Any


def reassign(client: Any, request_id: str, engine: bytes | None) -> None:
    """The client sends a request's abort to that engine. Newer releases also balance by these counts."""
    if not hasattr(client, "reqs_in_flight"):
        return
    counts = getattr(client, "engine_inflight", Counter())
    if (earlier := client.reqs_in_flight.pop(request_id, None)) is not None:
        counts[earlier] -= 1
    if engine is not None:
        client.reqs_in_flight[request_id] = engine
        counts[engine] += 1
