"""Protocols for `VllmConfig` and its parts. Every release has each attribute."""

from functools import reduce
from typing import Any, Protocol


class ModelConfig(Protocol):
    max_model_len: int
    hf_text_config: object
    quantization: str | None
    runner_type: str
    is_hybrid: bool
    is_multimodal_model: bool
    use_mla: bool

    def get_vocab_size(self) -> int: ...
    def get_mamba_chunk_size(self) -> int: ...


class CacheConfig(Protocol):
    block_size: int
    cache_dtype: str
    enable_prefix_caching: bool
    mamba_block_size: int
    mamba_page_size_padded: int | None


class ParallelConfig(Protocol):
    world_size: int
    data_parallel_size: int
    pipeline_parallel_size: int
    tensor_parallel_size: int


class SchedulerConfig(Protocol):
    max_num_batched_tokens: int
    long_prefill_token_threshold: int
    disable_chunked_mm_input: bool


class Config(Protocol):
    model_config: ModelConfig
    cache_config: CacheConfig
    parallel_config: ParallelConfig
    scheduler_config: SchedulerConfig
    compilation_config: Any
    structured_outputs_config: Any
    speculative_config: object
    kv_transfer_config: Any
    load_config: Any


class Configured(Protocol):
    vllm_config: Config


def offloads_to_its_own_memory(config: Config) -> bool:
    """Tells whether the KV connector is that of `--kv-offloading-size`, whose state ends with its engine."""
    connector = config.kv_transfer_config
    return (
        setting(connector, "kv_connector") == "OffloadingConnector"
        and not connector.kv_connector_module_path
        and connector.kv_connector_extra_config.get("spec_name", "CPUOffloadingSpec") == "CPUOffloadingSpec"
    )


def setting(config: object, path: str) -> Any:
    """Returns the value at a dotted path, or None if a part of the path is None or is not in this release."""
    return reduce(lambda owner, name: getattr(owner, name, None), path.split("."), config)
