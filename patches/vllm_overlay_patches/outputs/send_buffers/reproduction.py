"""The engine's output thread sends two large steps before the API server has read the first."""

import queue
import threading
import uuid
from functools import partial
from typing import Any

import msgspec
import torch
import zmq
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.engine.core import EngineCoreProc
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.serial_utils import MsgpackDecoder

from vllm_overlay import Cases, Fault

_REQUESTS, _TOKENS, _SECONDS = 1000, (20, 21), 30


class _Steps(queue.SimpleQueue[Any]):
    """Tells when the thread comes back for more."""

    def __init__(self) -> None:
        self.all_encoded = threading.Event()

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if self.empty():
            self.all_encoded.set()
        return super().get(block, timeout)


def _step(token: int, requests: int, has_logprobs: bool) -> Any:
    outputs = [EngineCoreOutput(f"{index:064}", [token]) for index in range(requests)]
    if has_logprobs:  # enough to travel in frames of their own
        outputs[0].new_prompt_logprobs_tensors = LogprobsTensors(*(torch.zeros(50, 2) for _ in range(3)))
    return EngineCoreOutputs(outputs=outputs)


def _send(has_logprobs: bool = True, next_requests: int = _REQUESTS) -> None:
    core = object.__new__(EngineCoreProc)
    core.output_queue = steps = _Steps()
    for token, requests in zip(_TOKENS, (_REQUESTS, next_requests), strict=True):
        steps.put((0, _step(token, requests, has_logprobs)))
    address = f"ipc://@{uuid.uuid4()}"  # no file, whose path might be too long for a socket
    sender = threading.Thread(target=core.process_output_sockets, args=([address], None, 0), daemon=True)
    sender.start()
    if not steps.all_encoded.wait(_SECONDS):
        raise RuntimeError("the output thread has stopped")
    with zmq.Context.instance().socket(zmq.PULL) as reader:  # to end a context at once can hang
        reader.rcvtimeo, reader.linger = _SECONDS * 1000, 0
        reader.bind(address)
        messages = [reader.recv_multipart(copy=False) for _ in _TOKENS]
        steps.put(EngineCoreProc.ENGINE_CORE_DEAD)
        sender.join(_SECONDS)
    with Fault.on(msgspec.DecodeError, saying="the front end dies of a message that it cannot read"):
        read = list(map(MsgpackDecoder(EngineCoreOutputs).decode, messages))
    if (got := tuple(each.outputs[-1].new_token_ids[0] for each in read)) != _TOKENS:
        raise Fault(f"a request gets the tokens {got}, not {_TOKENS}")


CASES = Cases(control=partial(_send, has_logprobs=False))
CASES.add("one request of a large step has logprobs", _send)
CASES.add("the next step is smaller", _send, next_requests=10)
