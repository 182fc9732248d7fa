"""Estimates the GPU memory of a standby from what the serving engine uses beside its weights and KV cache."""

from typing import Any

import torch

from vllm_overlay_patches.health.standby.gpu.arena import BLOCK_UNIT
from vllm_overlay_patches.health.standby.messages import Reserve

_LARGEST_CONTEXT = 2 << 30
"""If more than this was in use before the model was loaded, the rest belongs to other programs."""
_GRAPHS_IF_NOT_ESTIMATED = 1 << 30
_FOR_FRAGMENTATION = 256 << 20
_COPIES_WHILE_PROCESSING = 3
"""Quantising or repacking a layer holds its input, its output and temporaries. A drafter is alike."""


def in_use() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


def estimate(worker: Any, in_use_at_start: int, shared: int, largest_layer: int) -> Reserve:
    """Call this after vLLM's profile run, and before the KV cache is allocated."""
    peak = torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    lasting = torch.cuda.memory_reserved()
    running = max(peak, lasting + getattr(worker, "peak_activation_memory", 0))
    if not worker.model_config.enforce_eager:
        running += getattr(worker, "cudagraph_memory_estimate", 0) or _GRAPHS_IF_NOT_ESTIMATED
    is_processed = worker.model_config.quantization or worker.vllm_config.speculative_config
    loading = lasting + largest_layer * (_COPIES_WHILE_PROCESSING if is_processed else 1)
    libraries = max(0, in_use() - in_use_at_start - shared - lasting)
    # An engine that has taken over still has its scratch block, and the KV cache's last block is rounded up.
    return Reserve(
        for_torch=max(running, loading) + _FOR_FRAGMENTATION,
        outside_torch=libraries + 3 * BLOCK_UNIT,
        context=min(in_use_at_start, _LARGEST_CONTEXT),
    )


def in_words(nbytes: int) -> str:
    return f"{nbytes / 2**30:.2f} GiB"
