"""Tells the API servers that an engine has died or is ready. A notice travels as an output of no request."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import zmq
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.serial_utils import MsgpackEncoder

_REQUEST_ID = "vllm-overlay restart notice"
_MILLISECONDS_TO_DELIVER = 2000


class Notice(NamedTuple):
    """Each notice holds the whole state, since two of them may overtake each other on their way."""

    keeper_pid: int = 0
    deaths: int = 0
    is_ready: bool = False
    died_at: float = 0
    """By `time.monotonic`, which vLLM also uses for the `timestamp` of an engine's outputs."""
    cause: str = ""
    trial_tokens: int = 0
    measures: tuple[str, ...] = ()
    culprits: Mapping[str, float] = {}
    """Each culprit's fingerprint, and the time until which it is refused."""
    has_standby: bool = False
    standby_changes: int = 0

    def is_newer_than(self, other: "Notice") -> bool:
        return (*self.stage, self.standby_changes) > (*other.stage, other.standby_changes)

    @property
    def stage(self) -> tuple[int, bool]:
        return self.deaths, self.is_ready

    def as_outputs(self, rank: int) -> Any:
        output = EngineCoreOutput(_REQUEST_ID, [], stop_reason=msgspec.json.encode(self).decode())
        return EngineCoreOutputs(engine_index=rank, outputs=[output])


def found_in(outputs: Any) -> Notice | None:
    if outputs.outputs and (first := outputs.outputs[0]).request_id == _REQUEST_ID:
        notice: Notice = msgspec.json.decode(first.stop_reason, type=Notice)
        return notice
    return None


def send(message: Any, output_addresses: Sequence[str]) -> None:
    """This is for the keeper, which must have none of ZeroMQ's threads left when it next forks."""
    frames = [message] if isinstance(message, bytes) else MsgpackEncoder().encode(message)
    with zmq.Context() as context:
        for address in output_addresses:
            with context.socket(zmq.PUSH) as socket:
                socket.linger, socket.ipv6 = _MILLISECONDS_TO_DELIVER, "[" in address
                socket.connect(address)
                socket.send_multipart(frames)
