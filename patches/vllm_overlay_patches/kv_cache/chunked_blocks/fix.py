"""In the "all" cache mode Mamba2 stores the state after every `mamba_block_size // chunk_size` chunks.

If the block is not a whole number of chunks, it stores the state of another position, or divides by zero.
"""

import logging
from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target
from vllm_overlay_patches.compat.code import source_of

logger = logging.getLogger("vllm.overlay")


def round_up_to_chunks(target: Target) -> None:
    if "mamba_block_size // chunk_size" not in source_of("vllm.model_executor.layers.mamba.mamba_mixer2"):
        raise NotNeeded("the Mamba2 layer does not store its states by counting chunks")
    target.around("VllmConfig.try_verify_and_update_config", _choose_whole_chunks)


def _choose_whole_chunks(proceed: Proceed[None], config: Any) -> None:
    """A hybrid's block is derived from the size that was asked for, so that size is rounded first."""
    if not (chunk := _chunk_size(config)):
        return proceed()
    cache = config.cache_config
    _round_up(cache, chunk)
    proceed()
    if not config.model_config.is_hybrid:  # here vLLM has just taken the attention block size for a default
        _round_up(cache, chunk)


def _chunk_size(config: Any) -> int | None:
    """Of a Mamba2 model that may cache every state."""
    model, cache = config.model_config, config.cache_config
    if model is None or not cache.enable_prefix_caching or getattr(cache, "mamba_cache_mode", "") == "align":
        return None
    if not getattr(model, "supports_mamba_prefix_caching", False):
        return None
    return getattr(
        model.hf_text_config, "mamba_chunk_size", getattr(model.hf_text_config, "chunk_size", None)
    )


def _round_up(cache: Any, chunk: int) -> None:
    if cache.mamba_block_size and cache.mamba_block_size % chunk:
        cache.mamba_block_size += -cache.mamba_block_size % chunk
        logger.info(
            "vllm-overlay: the Mamba block size is rounded up to %d, a multiple of the model's chunk size",
            cache.mamba_block_size,
        )
