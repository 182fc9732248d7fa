"""Decides whether a server's engine can be restarted at all."""

from typing import Any

from vllm_overlay.settings import RESTARTS, read_count
from vllm_overlay.versions import among, vllm_version
from vllm_overlay_patches.common import forks
from vllm_overlay_patches.compat.config import offloads_to_its_own_memory, setting
from vllm_overlay_patches.compat.front_end import is_front_end_in_rust

RELEASES = "0.19-0.36"
RESTARTS_IN_AN_HOUR = 6
ONLY_PYTHONS_SERVER = "only vLLM's Python API server can replay requests"
_SHARED_WITH_OTHERS = {
    "ec_transfer_config": "an encoder cache connector or its peers would keep the dead engine's state",
    "kv_events_config.enable_kv_cache_events": "subscribers to KV cache events would keep its lost blocks",
    "ec_events_config": "subscribers to encoder cache events would keep its lost entries",
    "parallel_config.enable_elastic_ep": "elastic expert parallelism changes the set of ranks",
    "parallel_config.enable_fault_tolerance": "vLLM's own fault tolerance is on",
    "model_config.checkpoint_prepare_on_startup": "the engine is checkpointed as it starts",
}


def obstacle_in(config: Any) -> str | None:
    """The API servers and the keeper all ask this, and must get the same answer."""
    parallel, multimodal = config.parallel_config, config.model_config.multimodal_config
    if not among(vllm_version(), RELEASES):
        return f"it has not been validated with vLLM {vllm_version()}"
    if read_count(RESTARTS, RESTARTS_IN_AN_HOUR) == 0:
        return f"{RESTARTS} is 0"
    if parallel.distributed_executor_backend not in ("uni", "mp") or parallel.data_parallel_backend != "mp":
        return "its workers belong to Ray, an external launcher or a plugin's executor"
    is_data_parallel = parallel.data_parallel_size > 1 or parallel.data_parallel_rank > 0
    has_remote_ranks = parallel.data_parallel_size_local != parallel.data_parallel_size
    if parallel.nnodes > 1 or (is_data_parallel and (has_remote_ranks or parallel.local_engines_only)):
        return "some ranks belong to another machine or another `vllm serve`"
    if is_data_parallel and config.model_config.is_moe:
        return "the data-parallel ranks of a mixture of experts take each step together"
    if setting(multimodal, "mm_processor_cache_type") == "shm":
        return "the multimodal cache in shared memory counts the dead engine among its readers"
    if setting(multimodal, "mm_tensor_ipc") == "torch_shm":
        return "multimodal tensors travel through a queue that the dead engine may hold locked"
    if config.kv_transfer_config and not offloads_to_its_own_memory(config):
        return "a KV connector or its peers would keep the dead engine's state"
    return next((reason for path, reason in _SHARED_WITH_OTHERS.items() if setting(config, path)), None)


def obstacle_for_a_server(config: Any) -> str | None:
    return ONLY_PYTHONS_SERVER if is_front_end_in_rust() else obstacle_in(config)


def obstacle_to_forking() -> str | None:
    obstacle = forks.obstacle()
    return obstacle and f"the engine's process cannot be forked, since {obstacle}"
