"""Records the sizes and features of an engine's last steps, and nothing of what its requests say.

They are two rings of fixed records, in memory that the engine's parent can read after its death.
"""

import mmap
import os
import struct
import time
from collections import deque
from itertools import compress
from typing import Any

from vllm_overlay import Target, describe, warn_once, warning_instead
from vllm_overlay_patches.compat.engine import Engine, has_its_own_process
from vllm_overlay_patches.compat.scheduler import SchedulerOutput
from vllm_overlay_patches.health import shared_files
from vllm_overlay_patches.hook_points import InstanceHookPoint

PURPOSE = "history"
STEPS_KEPT, REQUESTS_KEPT = 32, 64
_STEP_FIELDS = ("step", "time", "requests", "tokens", "largest", "new", "drafting", "encoding", "finished")
_REQUEST_FIELDS = ("number", "step", "prompt_tokens", "cached_tokens", "max_tokens", "features")
_STEP, _REQUEST = struct.Struct("Qd7Q"), struct.Struct("6Q")
_REQUESTS_AT = STEPS_KEPT * _STEP.size
_BYTES = _REQUESTS_AT + REQUESTS_KEPT * _REQUEST.size
_OF_THE_REQUEST = ("mm_features", "lora_request", "pooling_params", "prompt_embeds")
_OF_ITS_PARAMETERS = (
    *("temperature", "seed", "logprobs", "prompt_logprobs", "structured_outputs", "logit_bias", "bad_words"),
    *("allowed_token_ids", "min_tokens", "min_p", "presence_penalty", "frequency_penalty", "ignore_eos"),
    *("extra_args", "top_k", "top_p", "repetition_penalty"),
)
_NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("seed", "logprobs", "prompt_logprobs"), (None,)),
    **dict.fromkeys(("top_p", "repetition_penalty"), (None, 1)),
    "top_k": (None, 0, -1),
}
_BITS = [1 << bit for bit in range(len(_OF_THE_REQUEST + _OF_ITS_PARAMETERS))]
_UNSET: tuple[object, ...] = (None, 0, [], {})
_EXECUTE_MODEL = InstanceHookPoint("Executor.execute_model")


class History:
    def __init__(self, engine: Engine) -> None:
        self.calls = 0
        """The calls of `execute_model`. It stays 0 in an engine that runs its steps in another way."""
        self.steps = 0
        self.tokens = 0
        """The number of tokens in the last step."""
        self._in_flight = deque[int](maxlen=getattr(engine, "batch_queue_size", None) or 1)
        self.records = _memory(engine)
        self._shapes = self._requests = 0

    def tokens_in_flight(self) -> int:
        """With async scheduling or a pipeline, the step that the engine waits for is not its last."""
        return sum(self._in_flight)

    def record(self, scheduler_output: SchedulerOutput) -> None:
        try:
            if tokens := scheduler_output.total_num_scheduled_tokens:
                self.steps += 1
                self._in_flight.append(tokens)
                # Most steps are like the last. Leaving those out is cheaper, and reaches further back.
                if (
                    tokens != self.tokens
                    or scheduler_output.scheduled_new_reqs
                    or scheduler_output.finished_req_ids
                ):
                    self._note_step(scheduler_output)
            self.calls += 1
        except Exception as error:
            warn_once(f"a step's sizes could not be recorded for crash reports: {describe(error)}")

    def _note_step(self, scheduler_output: SchedulerOutput) -> None:
        self._shapes += 1
        self.tokens = scheduler_output.total_num_scheduled_tokens
        sizes = scheduler_output.num_scheduled_tokens
        _STEP.pack_into(
            self.records,
            self._shapes % STEPS_KEPT * _STEP.size,
            self.steps,
            time.time(),
            len(sizes),
            self.tokens,
            max(sizes.values()),
            len(scheduler_output.scheduled_new_reqs),
            len(scheduler_output.scheduled_spec_decode_tokens),
            len(scheduler_output.scheduled_encoder_inputs),
            len(scheduler_output.finished_req_ids),
        )
        for request in scheduler_output.scheduled_new_reqs[-REQUESTS_KEPT:]:
            self._note(request)

    def _note(self, request: Any) -> None:
        self._requests += 1
        params, embeds = request.sampling_params, request.prompt_embeds
        used = [bool(request.mm_features)]
        used += [getattr(request, name) is not None for name in _OF_THE_REQUEST[1:]]
        used += [getattr(params, name, None) not in _NEUTRAL.get(name, _UNSET) for name in _OF_ITS_PARAMETERS]
        _REQUEST.pack_into(
            self.records,
            _REQUESTS_AT + self._requests % REQUESTS_KEPT * _REQUEST.size,
            self._requests,
            self.steps,
            len((request.prompt_token_ids or ()) if embeds is None else embeds),
            request.num_computed_tokens,
            min(getattr(params, "max_tokens", None) or 0, 2**63),
            sum(compress(_BITS, used)),
        )


def keep(target: Target) -> None:
    """Gives each engine a history. `target` is `vllm.v1.engine.core`."""
    target.after("EngineCore.__init__", _start)
    _EXECUTE_MODEL.before(target, _record)


def _start(_: None, engine: Engine) -> None:
    with warning_instead("this engine's last steps will not be known"):
        vars(engine)["_overlay_history"] = engine.model_executor._overlay_history = History(engine)
        _EXECUTE_MODEL.attach(engine.model_executor)


def _record(executor: Any, scheduler_output: SchedulerOutput) -> None:
    executor._overlay_history.record(scheduler_output)


def of(engine: object) -> History | None:
    return vars(engine).get("_overlay_history")


def of_process(pid: int) -> bytes:
    if file := shared_files.held_by(pid, PURPOSE):
        with file:
            return shared_files.contents(file)
    return b""


def decoded(records: bytes) -> dict[str, list[dict[str, Any]]]:
    """Returns the steps and the requests, oldest first."""
    records = records[:_BYTES].ljust(_BYTES, b"\0")
    steps = _rows(_STEP, _STEP_FIELDS, records[:_REQUESTS_AT])
    requests = _rows(_REQUEST, _REQUEST_FIELDS, records[_REQUESTS_AT:])
    for step in steps:
        step["seconds_ago"] = round(time.time() - step.pop("time"), 3)
    for request in requests:
        names = enumerate((*_OF_THE_REQUEST, *_OF_ITS_PARAMETERS))
        request["features"] = [name for bit, name in names if request["features"] >> bit & 1]
    return {"steps": steps, "requests": requests}


def _rows(layout: struct.Struct, fields: tuple[str, ...], data: bytes) -> list[dict[str, Any]]:
    return [dict(zip(fields, row, strict=True)) for row in sorted(layout.iter_unpack(data)) if row[0]]


def _memory(engine: Engine) -> mmap.mmap | bytearray:
    if not has_its_own_process(engine):
        return bytearray(_BYTES)
    with shared_files.accept(PURPOSE) or shared_files.create(PURPOSE, os.getpid()) as file:
        file.truncate(_BYTES)
        return mmap.mmap(file.fileno(), _BYTES)  # which keeps a descriptor of its own
