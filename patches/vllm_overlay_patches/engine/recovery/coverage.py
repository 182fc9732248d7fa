"""Decides whether replay has been validated for an engine's release and configuration."""

from collections.abc import Iterator

from vllm_overlay.versions import among, vllm_version
from vllm_overlay_patches.compat.config import offloads_to_its_own_memory, setting
from vllm_overlay_patches.compat.engine import Engine

RELEASES = "0.19-0.36"
V2_RUNNER = "0.23-0.36"
"""Earlier releases cannot run it on a CPU."""
DRAFTERS = {"ngram", "draft_model", "eagle", "eagle3", "mtp"}
DATA_PARALLELISM, KV_OFFLOADING = "data parallelism", "KV offloading"
ONLY_WITH_A_NEW_ENGINE = (DATA_PARALLELISM, KV_OFFLOADING)
"""These rule out a new scheduler. Such an engine can still take over the requests of one that has died."""

_SCHEDULERS = {"vllm.v1.core.sched.scheduler.Scheduler", "vllm.v1.core.sched.async_scheduler.AsyncScheduler"}
IN_THIS_PROCESS = "vllm.v1.executor.uniproc_executor.UniProcExecutor"
_EXECUTORS = {IN_THIS_PROCESS, "vllm.v1.executor.multiproc_executor.MultiprocExecutor"}
# Each of these features keeps state that a new scheduler would not know of.
_FEATURES = {
    "ec_transfer_config": "an encoder cache connector",
    "kv_events_config.enable_kv_cache_events": "KV cache events",
    "ec_events_config": "encoder cache events",
    "aux_output_config.enabled": "auxiliary outputs",
    "watermark_config": "watermarking",
    "model_config.enable_return_routed_experts": "routed experts in its replies",
    "model_config.is_encoder_decoder": "an encoder-decoder model",
    "model_config.is_diffusion": "a diffusion model",
    "model_config.enable_prompt_embeds": "prompt embeddings",
    "model_config.logits_processors": "custom logits processors",
    "cache_config.calculate_kv_scales": "KV scales that it calculates",
    "parallel_config.enable_eplb": "expert load balancing",
    "parallel_config.use_ubatching": "microbatches",
    "parallel_config.enable_fault_tolerance": "vLLM's own fault tolerance",
    "offload_config.prefetch.offload_group_size": "weights that it prefetches",
}
_DEGREES = {
    "decode_context_parallel_size": "context parallelism",
    "prefill_context_parallel_size": "context parallelism",
    "nnodes": "several machines",
}


def is_validated_release(releases: str = RELEASES) -> bool:
    return among(vllm_version(), releases)


def unsupported_features(engine: Engine) -> Iterator[str]:
    """Yields each thing about this engine with which replay has not been validated."""
    config = engine.vllm_config
    if not is_validated_release():
        yield f"vLLM {vllm_version()}"
    for part, known in ((engine.scheduler, _SCHEDULERS), (engine.model_executor, _EXECUTORS)):
        if class_name(part) not in known:
            yield class_name(part)
    if config.kv_transfer_config:
        yield KV_OFFLOADING if offloads_to_its_own_memory(config) else "a KV connector"
    yield from (feature for path, feature in _FEATURES.items() if setting(config, path))
    if config.parallel_config.data_parallel_size > 1:  # vLLM sets this to 1 in an independent rank
        yield "data-parallel ranks that take each step together"
    for name, feature in _DEGREES.items():
        if getattr(config.parallel_config, name, 1) > 1:
            yield feature
    # only set for a load-balancing API server
    if getattr(engine.scheduler, "finished_req_ids_dict", None) is not None:
        yield DATA_PARALLELISM
    if setting(config, "model_config.multimodal_config.mm_processor_cache_type") == "shm":
        yield "a media cache in shared memory"
    if (drafter := setting(config, "speculative_config.method")) and drafter not in DRAFTERS:
        yield f"{drafter} drafts"


def class_name(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__qualname__}"
