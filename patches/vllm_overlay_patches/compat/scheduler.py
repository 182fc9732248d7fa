"""The scheduler and what passes through it. Every release has each attribute, unless a comment says not."""

import inspect
from typing import Any, Protocol

from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.compat.config import CacheConfig, Configured, SchedulerConfig
from vllm_overlay_patches.compat.front_end import Params


class Request(Protocol):
    request_id: str
    client_index: int
    priority: int
    status: Any
    sampling_params: Params
    structured_output_request: Any
    lora_request: Any
    kv_transfer_params: object
    mm_features: list[Any]
    block_hashes: list[bytes]
    spec_token_ids: list[int]
    streaming_queue: Any
    max_tokens: int
    num_tokens: int
    num_tokens_with_spec: int
    num_prompt_tokens: int
    num_output_tokens: int
    num_computed_tokens: int
    num_output_placeholders: int
    num_preemptions: int
    resumable: bool
    is_prefill_chunk: bool
    has_encoder_inputs: bool
    skip_reading_prefix_cache: bool
    _all_token_ids: list[int]

    def is_finished(self) -> bool: ...
    def get_finished_reason(self) -> object: ...
    def get_num_encoder_embeds(self, input_id: int) -> int: ...


class GrammarManager(Configured, Protocol):
    backend: Any  # 0.34 and earlier
    tokenizer: Any
    enable_in_reasoning: bool
    _grammar_bitmask: Any

    def should_fill_bitmask(self, request: Request) -> bool: ...  # 0.29 and earlier


class Scheduler(Configured, Protocol):
    requests: dict[str, Request]
    running: list[Request]
    structured_output_manager: GrammarManager
    cache_config: CacheConfig
    scheduler_config: SchedulerConfig
    lora_config: Any
    kv_cache_config: Any
    kv_cache_manager: Any
    encoder_cache_manager: Any
    connector: Any
    policy: Any
    pause_state: Any
    finished_recving_kv_req_ids: set[str]
    failed_recving_kv_req_ids: set[str]
    max_model_len: int
    max_num_scheduled_tokens: int
    max_num_encoder_input_tokens: int
    num_spec_tokens: int
    num_waiting_for_streaming_input: int
    has_mamba_layers: bool
    is_encoder_decoder: bool
    need_mamba_block_aligned_split: bool
    recompute_kv_load_failures: bool
    scheduler_reserve_full_isl: bool
    use_eagle: bool  # not in 0.35

    def finish_requests(self, request_ids: list[str], finished_status: int) -> object: ...
    def has_unfinished_requests(self) -> bool: ...
    def _preempt_request(self, request: Request, timestamp: float) -> None: ...
    def _enqueue_waiting_request(self, request: Request) -> None: ...
    def _update_waiting_for_remote_kv(self, request: Request) -> None: ...
    def _free_encoder_inputs(self, request: Request) -> None: ...


class EngineCore(Configured, Protocol):
    scheduler: Scheduler


class SchedulerOutput(Protocol):
    num_scheduled_tokens: dict[str, int]
    total_num_scheduled_tokens: int
    scheduled_spec_decode_tokens: dict[str, list[int]]
    scheduled_encoder_inputs: dict[str, list[int]]
    scheduled_new_reqs: list[Any]
    scheduled_cached_reqs: Any
    finished_req_ids: set[str]
    preempted_req_ids: set[str]
    new_block_ids_to_zero: list[int] | None
    kv_connector_metadata: object


class GrammarOutput(Protocol):
    structured_output_request_ids: list[str]


class ModelRunnerOutput(Protocol):
    req_ids: list[str]
    req_id_to_index: dict[str, int]  # older releases
    sampled_token_ids: list[list[int]]
    pooler_output: list[Any] | None
    num_nans_in_logits: dict[str, int] | None


class DraftTokenIds(Protocol):
    req_ids: list[str]
    draft_token_ids: list[list[int]]


ByClient = dict[int, Any]
"""A step's `EngineCoreOutputs` for each API server, by its client index."""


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


def forwards_to_vllms_scheduler(scheduler_class: type, name: str) -> bool:
    """A method that mentions its own name is taken to pass the call on."""
    method = getattr(scheduler_class, name, None)
    return not inspect.isfunction(method) or name in names_used_by(method)
