"""In the "all" cache mode, Mamba2 stores wrong states unless a block is a whole number of its chunks."""

import logging
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import kv_cache as probes

logger = logging.getLogger("vllm.overlay")


def round_up_to_chunks(target: Target) -> None:
    probes.stores_mamba2_states_by_chunk_count.require(target)
    target.around("VllmConfig.try_verify_and_update_config", _choose_whole_chunks, watch=False)


def _choose_whole_chunks(proceed: Proceed[None], config: Any) -> None:
    """A hybrid's block is derived from the size that was asked for, so that size is rounded first."""
    if not (chunk := _chunk_size(config)):
        return proceed()
    cache = config.cache_config
    asked_for = cache.mamba_block_size
    rounded = cache.mamba_block_size = asked_for and _rounded_up(asked_for, chunk)
    proceed()  # which also chooses the cache mode
    if getattr(cache, "mamba_cache_mode", "all") != "all":
        if cache.mamba_block_size == rounded:
            cache.mamba_block_size = asked_for
        return None
    if rounded != asked_for:
        logger.info("vllm-overlay: the Mamba block size is rounded up to a multiple of %d tokens", chunk)
    if not config.model_config.is_hybrid:  # its default is the attention block size
        cache.mamba_block_size = _rounded_up(cache.mamba_block_size, chunk)
    return None


def _chunk_size(config: Any) -> int | None:
    """Returns the chunk size of a Mamba2 model that may cache every state, and otherwise None."""
    model, cache = config.model_config, config.cache_config
    if model is None or not cache.enable_prefix_caching or getattr(cache, "mamba_cache_mode", "") == "align":
        return None
    if not getattr(model, "supports_mamba_prefix_caching", False):
        return None
    return getattr(
        model.hf_text_config, "mamba_chunk_size", getattr(model.hf_text_config, "chunk_size", None)
    )


def _rounded_up(size: int, chunk: int) -> int:
    return size + -size % chunk
