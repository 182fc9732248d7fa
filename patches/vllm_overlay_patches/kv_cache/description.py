"""Describes vLLM's KV cache specs to the planner, along with what this release can do with them."""

import dataclasses
import importlib
import math
from collections import defaultdict
from typing import Any

from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.config import Config
from vllm_overlay_patches.kv_cache import notes
from vllm_overlay_patches.kv_cache.planning.geometry import Geometry, Kernel, Kind, Padding
from vllm_overlay_patches.kv_cache.workers import kernel_of

# Any other kind may give its block size a meaning of its own.
_SPECS = {
    "AttentionSpec",
    "FullAttentionSpec",
    "TQFullAttentionSpec",
    "MLAAttentionSpec",
    "SlidingWindowSpec",
    "ChunkedLocalAttentionSpec",
    "MambaSpec",
}
_MANAGERS = {
    "FullAttentionManager",
    "SlidingWindowManager",
    "DFlashSlidingWindowManager",
    "ChunkedLocalAttentionManager",
    "MambaManager",
}
_LARGEST_KERNEL_BLOCK, _LARGEST_MLA_KERNEL_BLOCK = 64, 128
_ENDLESS_BLOCK = 1 << 30


def describe(config: Config, entries: kv.Layers) -> Geometry | None:
    """Returns None if some layer is of a kind that the planner does not know."""
    if not all(map(_is_plain, entries.values())) or _has_its_own_layout(config):
        return None
    alike: dict[tuple[Any, Kernel | None], list[str]] = defaultdict(list)
    stages: dict[int, set[str]] = defaultdict(set)
    for layer, entry in entries.items():
        spec = kv.spec_of(entry)
        stage, kernel = notes.worker_note(spec) or (0, None)
        if kernel is None and not kv.is_recurrent(spec):
            kernel = kernel_of(config, layer, spec)
        alike[resized(entry, 1), kernel].append(layer)
        stages[stage].add(layer)
    cache = config.cache_config
    attention = [spec for spec in map(kv.spec_of, entries.values()) if not kv.is_recurrent(spec)]
    configured = max((spec.block_size for spec in attention), default=1)
    set_by_user = bool(attention) and getattr(cache, "user_specified_block_size", False)
    step = _platform_step(config, configured, set_by_user)
    policies = list(dict.fromkeys(_policy(entry) for entry, _ in alike))
    kinds = tuple(
        _kind(config, layers, entries[layers[0]], kernel, policies.index(_policy(entry)), step)
        for (entry, kernel), layers in alike.items()
    )
    if cache.enable_prefix_caching:  # the Mamba block must divide every other
        state_step = math.lcm(*(kind.step for kind in kinds if kind.state_bytes))
        kinds = tuple(dataclasses.replace(kind, step=math.lcm(kind.step, state_step)) for kind in kinds)
    drafter = notes.drafter_in(entries)
    return Geometry(
        kinds,
        prefix_caching=cache.enable_prefix_caching,
        hashes_smallest_block=kv.block_size_resolver() is None,
        longest_state_block=_longest_state_block(config),
        wanted_block=configured if set_by_user else None,
        stages=tuple(map(frozenset, stages.values())),
        mixed_pages=all(hasattr(entry, "spec") for entry in entries.values()),
        drafter=drafter if any(drafter.issubset(kind.layers) for kind in kinds) else frozenset(),
        # A sparse model's indexer names tokens by their places in attention's blocks.
        keeps_blocks=bool(getattr(config.model_config.hf_text_config, "index_topk", None)),
    )


def resized(entry: Any, block: int, page: int | None = None) -> Any:
    """Returns the layer with another block size, padded to `page` bytes if it does not fill them."""
    spec = dataclasses.replace(kv.spec_of(entry), block_size=block, page_size_padded=None)
    if page not in (None, spec.page_size_bytes):
        spec = dataclasses.replace(spec, page_size_padded=page)
    return dataclasses.replace(entry, spec=spec) if hasattr(entry, "spec") else spec


def _is_plain(entry: Any) -> bool:
    spec = kv.spec_of(entry)
    if type(spec).__name__ not in _SPECS:
        return False
    if hasattr(entry, "manager_cls") and entry.manager_cls.__name__ not in _MANAGERS:
        return False
    return kv.is_recurrent(spec) or (
        getattr(spec, "tokens_per_state", 1) == getattr(spec, "compress_ratio", 1) == 1
        and getattr(spec, "alignment", None) is None
        # The other kind, a number of tokens, is met by any page that the kernel can split.
        and not isinstance(getattr(spec, "block_stride_alignment", None), int)
    )


def _has_its_own_layout(config: Config) -> bool:
    return bool(
        getattr(kv.layout_of(config.cache_config), "is_block_outermost", False)
        # These ask for groups of some of their layers at a time.
        or getattr(config.model_config, "supports_kv_cache_grouping", False)
        or getattr(getattr(config, "attention_config", None), "hisparse_config", None)
    )


def _platform_step(config: Config, configured: int, set_by_user: bool) -> int:
    """Platforms round blocks for kernels that declare nothing, such as the XPU's GDN kernel."""
    if set_by_user:
        return configured & -configured
    largest = _LARGEST_MLA_KERNEL_BLOCK if config.model_config.use_mla else _LARGEST_KERNEL_BLOCK
    return math.gcd(configured, largest)


def _policy(entry: Any) -> Any:
    spec = kv.spec_of(entry)
    if hasattr(entry, "manager_config"):
        shared = ("dcp_sharded", "state_alignment", "tp_replicated")
        return entry.manager_config, *(getattr(spec, name, None) for name in shared)
    window = type(spec).__name__ == "SlidingWindowSpec" and spec.sliding_window
    return kv.is_recurrent(spec), window, _chunk(entry)


def _chunk(entry: Any) -> int:
    if hasattr(entry, "manager_cls"):
        chunked = entry.manager_cls.__name__ == "ChunkedLocalAttentionManager"
        return int(chunked and entry.manager_config.params.attention_chunk_size)
    return int(type(entry).__name__ == "ChunkedLocalAttentionSpec" and entry.attention_chunk_size)


def _kind(
    config: Config, layers: list[str], entry: Any, kernel: Kernel | None, policy: int, step: int
) -> Kind:
    spec, unit = kv.spec_of(entry), kv.spec_of(resized(entry, 1))
    most, fewest = (_blocks_per_request(config, resized(entry, block)) for block in (1, _ENDLESS_BLOCK))
    kind = Kind(tuple(layers), spec.block_size, policy, reach=most - fewest + 1, spare=fewest - 1)
    if kv.is_recurrent(spec):
        return dataclasses.replace(
            kind,
            state_bytes=unit.page_size_bytes,
            step=math.lcm(step, _checkpoint_step(config, entry)),
            alignment=math.lcm(getattr(spec, "state_alignment", 1), *(each.itemsize for each in spec.dtypes)),
        )
    smallest_kernel_block = min(kernel.sizes + kernel.multiples_of) if kernel else _LARGEST_KERNEL_BLOCK
    return dataclasses.replace(
        kind,
        token_bytes=unit.page_size_bytes,
        step=math.lcm(step, smallest_kernel_block),
        kernel=kernel,
        padding=_padding(config, spec),
        chunk=_chunk(entry),
    )


def _blocks_per_request(config: Config, entry: Any) -> int:
    return int(entry.max_memory_usage_bytes(config) // kv.spec_of(entry).page_size_bytes)


def _checkpoint_step(config: Config, entry: Any) -> int:
    """Returns the number of tokens between two positions at which a prefill kernel can save its state."""
    if getattr(config.cache_config, "mamba_cache_mode", None) == "all":
        return int(config.model_config.get_mamba_chunk_size())
    settings = entry.manager_config.params if hasattr(entry, "manager_config") else entry
    return getattr(settings, "prefill_checkpoint_alignment", None) or 1


def _longest_state_block(config: Config) -> int | None:
    scheduler = config.scheduler_config
    if not kv.limits_state_blocks_to_a_step(config):
        return None
    if getattr(config.cache_config, "mamba_cache_mode", None) != "align":
        return None
    return int(min(scheduler.max_num_batched_tokens, scheduler.long_prefill_token_threshold or math.inf))


def _padding(config: Config, spec: kv.Spec) -> Padding:
    interface = importlib.import_module(type(spec).__module__)
    if not hasattr(interface, "compute_layout_strides"):
        # Where this flag exists, kv-page-size fixes the views of pages that are split into kernel blocks.
        return Padding.ALWAYS if getattr(spec, "indexes_kv_by_block_stride", False) else Padding.NEVER
    if isinstance(spec, interface.MLAAttentionSpec):
        return Padding.NEVER
    padded = resized(spec, 32, 2 * resized(spec, 32).page_size_bytes)
    layout = kv.layout_of(config.cache_config)
    try:
        interface.compute_layout_strides(padded, 1, 1, layout)
    except AssertionError:
        return Padding.NEVER
    try:
        interface.compute_layout_strides(padded, 1, 1, layout, kernel_block_size=16)
    except AssertionError:
        return Padding.UNSPLIT
    return Padding.ALWAYS
