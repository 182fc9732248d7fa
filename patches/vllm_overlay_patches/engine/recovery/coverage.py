"""Decides whether replay has been validated for an engine's release and configuration."""

import importlib
from collections.abc import Iterator
from typing import Any

from vllm_overlay.versions import among, vllm_version
from vllm_overlay_patches.compat import runners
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


def unsupported_features(engine: Engine) -> list[str]:
    """Returns each thing about this engine with which replay has not been validated."""
    config, classes = engine.vllm_config, (type(engine.scheduler), type(engine.model_executor))
    steps_with_others = config.parallel_config.data_parallel_size > 1  # it is 1 in an independent rank
    is_load_balanced = getattr(engine.scheduler, "finished_req_ids_dict", None) is not None
    return list(_unsupported(config, classes, steps_with_others, is_load_balanced))


def obstacle_in(config: Any) -> str | None:
    """Foresees what an engine will find, from the config that its API server has."""
    executor = importlib.import_module("vllm.v1.executor.abstract").Executor.get_class(config)
    parallel, classes = config.parallel_config, (config.scheduler_config.get_scheduler_cls(), executor)
    has_ranks = parallel.data_parallel_size > 1
    is_load_balanced = has_ranks and not parallel.data_parallel_external_lb
    features = list(_unsupported(config, classes, has_ranks and config.model_config.is_moe, is_load_balanced))
    platform = importlib.import_module("vllm.platforms").current_platform
    if runners.uses_v2(config, platform) and not is_validated_release(V2_RUNNER):
        features.append(f"{runners.V2_MODULE}.GPUModelRunner")
    return reason_for(features)


def obstacle_to_replay(features: list[str]) -> str | None:
    return next((each for each in features if each not in ONLY_WITH_A_NEW_ENGINE), None)


def reason_for(features: list[str]) -> str | None:
    return (
        f"it has not been validated with {obstacle_to_replay(features) or features[0]}" if features else None
    )


def _unsupported(
    config: Any, classes: tuple[type, type], steps_with_others: bool, is_load_balanced: bool
) -> Iterator[str]:
    if not is_validated_release():
        yield f"vLLM {vllm_version()}"
    for kind, known in zip(classes, (_SCHEDULERS, _EXECUTORS), strict=True):
        if _name_of(kind) not in known:
            yield _name_of(kind)
    if config.kv_transfer_config:
        yield KV_OFFLOADING if offloads_to_its_own_memory(config) else "a KV connector"
    yield from (feature for path, feature in _FEATURES.items() if setting(config, path))
    if steps_with_others:
        yield "data-parallel ranks that take each step together"
    for name, feature in _DEGREES.items():
        if getattr(config.parallel_config, name, 1) > 1:
            yield feature
    if is_load_balanced:
        yield DATA_PARALLELISM
    if setting(config, "model_config.multimodal_config.mm_processor_cache_type") == "shm":
        yield "a media cache in shared memory"
    if (drafter := setting(config, "speculative_config.method")) and drafter not in DRAFTERS:
        yield f"{drafter} drafts"


def class_name(instance: object) -> str:
    return _name_of(type(instance))


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
