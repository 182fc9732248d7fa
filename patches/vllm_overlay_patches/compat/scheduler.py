"""The scheduler and what passes through it. An attribute is on every release, unless it says otherwise."""

from typing import Any, Protocol

from vllm_overlay_patches.compat.config import CacheConfig, Configured, SchedulerConfig
from vllm_overlay_patches.compat.front_end import Params


class Request(Protocol):
    request_id: str
    client_index: int
    status: int
    sampling_params: Params
    structured_output_request: Any
    num_tokens: int
    num_computed_tokens: int
    _all_token_ids: list[int]

    def is_finished(self) -> bool: ...


class GrammarManager(Configured, Protocol):
    backend: Any  # to 0.34
    tokenizer: Any
    enable_in_reasoning: bool
    _grammar_bitmask: Any

    def should_fill_bitmask(self, request: Request) -> bool: ...  # older releases


class Scheduler(Protocol):
    requests: dict[str, Request]
    structured_output_manager: GrammarManager
    cache_config: CacheConfig
    scheduler_config: SchedulerConfig
    kv_cache_config: Any
    max_num_scheduled_tokens: int
    use_eagle: bool  # to 0.34

    def finish_requests(self, request_ids: list[str], finished_status: int) -> object: ...


class EngineCore(Configured, Protocol):
    scheduler: Scheduler


class SchedulerOutput(Protocol):
    scheduled_spec_decode_tokens: dict[str, list[int]]


class Masks(Protocol):
    structured_output_request_ids: list[str]


class RunnerOutput(Protocol):
    req_ids: list[str]
    req_id_to_index: dict[str, int]  # older releases
    sampled_token_ids: list[list[int]]


class Drafts(Protocol):
    req_ids: list[str]
    draft_token_ids: list[list[int]]


class Output(Protocol):
    request_id: str
    new_token_ids: list[int]
    finished: bool
    finish_reason: object
    stop_reason: object
    trace_headers: dict[str, str] | None


ByClient = dict[int, Any]


def put_output(by_client: ByClient, client: int, request_id: str, **fields: object) -> None:
    """Gives a request an output with no tokens, in place of any that it has in this step."""
    from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs

    batch: Any = by_client.setdefault(client, EngineCoreOutputs())
    outputs = batch.outputs
    # No other output may move, since a batch's logprobs can be matched to its outputs by position.
    place = next((index for index, each in enumerate(outputs) if each.request_id == request_id), len(outputs))
    if place == len(outputs) and (packed := getattr(batch, "packed_logprobs", None)) is not None:
        packed.cu_num_generated_tokens.append(len(packed.logprobs))
    outputs[place : place + 1] = [EngineCoreOutput(request_id, [], **fields)]
