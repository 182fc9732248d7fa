"""Passes the GPU memory's file descriptors from an engine to its keeper, which never waits for them."""

import contextlib
import os
import socket
from collections.abc import Iterable
from itertools import islice

from vllm_overlay_patches.health.standby.messages import Rank

_IN_ONE_MESSAGE = 250
"""Linux takes at most 253."""


def send(outbox: socket.socket, descriptors: Iterable[int]) -> None:
    """They wait in the socket until the engine's message about them has come."""
    unsent = list(descriptors)
    for start in range(0, len(unsent), _IN_ONE_MESSAGE):
        socket.send_fds(outbox, [b"."], unsent[start : start + _IN_ONE_MESSAGE])


def receive(inbox: socket.socket) -> list[int]:
    received: list[int] = []
    inbox.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            received += socket.recv_fds(inbox, 1, _IN_ONE_MESSAGE)[1]
    return received


def dealt_to(ranks: list[Rank], descriptors: list[int]) -> list[Rank]:
    """Gives each rank this process's numbers for the descriptors that it has in another."""
    own = iter(descriptors)
    return [rank._replace(descriptors=tuple(islice(own, len(rank.descriptors)))) for rank in ranks]


def close(descriptors: Iterable[int]) -> None:
    for each in descriptors:
        os.close(each)
