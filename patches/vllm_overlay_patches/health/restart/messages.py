"""What an engine tells its keeper, through a pipe."""

from typing import Any, NamedTuple


class Ready(NamedTuple):
    addresses: Any
    """vLLM's `EngineZmqAddresses`, which only the first engine learns from a handshake."""
    max_model_len: int
    num_gpu_blocks: int


class Dying(NamedTuple):
    cause: str


class OnTrial(NamedTuple):
    fingerprint: str
    """This identifies the request that now runs alone. It is empty if there is none."""


class Unrestartable(NamedTuple):
    reason: str | None
    """The state that a new engine would lack, or None once there is no such state any more."""


class Adapter(NamedTuple):
    lora_id: int
    path: str | None
    """This is None when the LoRA adapter is removed."""
