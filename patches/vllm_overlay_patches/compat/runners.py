"""Protocols for vLLM's two model runners, and what differs between their releases."""

import importlib
from typing import Any, Protocol

from vllm_overlay import attached
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.code import names_used_by, source_matches, source_of
from vllm_overlay_patches.compat.config import setting

V1_MODULE, V2_MODULE = "vllm.v1.worker.gpu_model_runner", "vllm.v1.worker.gpu.model_runner"


class V1Runner(Protocol):
    input_batch: Any
    num_accepted_tokens: Any
    drafter: Any
    requests: dict[str, Any]
    attn_groups: list[list[Any]]
    speculative_config: Any
    cache_config: Any
    model_config: Any
    use_async_scheduling: bool
    num_accepted_tokens_event: Any
    num_decode_draft_tokens: Any
    num_prompt_logprobs: dict[str, int]
    execute_model_state: Any
    input_ids: Any
    encoder_cache: Any


class MambaGroups(dict[int, Any]):
    """A runner's Mamba KV cache groups, by index. Attach it only once the KV cache exists."""

    def __init__(self, runner: Any) -> None:
        groups = getattr(getattr(runner, "kv_cache_config", None), "kv_cache_groups", ())
        for index, group in enumerate(groups):
            if any(map(kv.is_recurrent, kv.all_specs_in(group))):
                self[index] = group


def mamba_groups(runner: object) -> MambaGroups:
    return attached(runner, MambaGroups, runner)


class Batch(Protocol):
    """vLLM's CommonAttentionMetadata."""

    query_start_loc_cpu: Any
    seq_lens: Any
    block_table_tensor: Any
    slot_mapping: Any


def models_of(worker: object) -> dict[str, Any]:
    """Returns the worker's model and, if it has one, its drafter's."""
    paths = ("model", "drafter.model", "speculator.model")
    found = {path: setting(worker, f"model_runner.{path}") for path in paths}
    return {path: model for path, model in found.items() if hasattr(model, "named_parameters")}


def uses_v2(config: object, platform: Any) -> bool:
    if locate(V1_MODULE) is None:
        return True
    if locate(f"vllm.v1.worker.{'cpu' if platform.is_cpu() else 'gpu'}.model_runner") is None:
        return False
    if platform.is_xpu() and "use_v2_model_runner" not in source_of("vllm.v1.worker.xpu_worker"):
        return False
    by_default = getattr(importlib.import_module("vllm.envs"), "VLLM_USE_V2_MODEL_RUNNER", False)
    return bool(getattr(config, "use_v2_model_runner", by_default))


def keeps_accepted_counts_on_the_device(runner: object) -> bool:
    """vLLM 0.19 and later correct the device's counts in place. Before that, only the host's are current."""
    base = next(each for each in reversed(type(runner).__mro__) if "_prepare_inputs" in vars(each))
    return "num_accepted_tokens" in names_used_by(vars(base)["_prepare_inputs"])


def bans_bad_words_by_a_slice() -> bool:
    """A slice is empty past the last logit, where an index would raise."""
    return source_matches("vllm.v1.sample.ops.bad_words", r"\w+ ?: ?\w+ \+ 1\]")
