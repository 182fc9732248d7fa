"""A worker's part in a plan: it reports its kernels beforehand, and adopts the block sizes afterwards."""

import contextlib
import importlib
from typing import Any

from vllm_overlay import Target
from vllm_overlay.target import Function
from vllm_overlay_patches.kv_cache import notes
from vllm_overlay_patches.kv_cache.planning.geometry import Kernel

_REPORTS = ("get_kv_cache_spec", "get_kv_cache_layer_configs")


def take_part(target: Target) -> None:
    # The wrapper stands in front of every platform's worker.
    target.wrap("WorkerWrapperBase.__getattr__", _noting_reports, ["self", "attr"])
    target.wrap("WorkerWrapperBase.initialize_from_config", _adopting_blocks, ["self", "kv_cache_configs"])


def kernel_of(config: Any, layer: str, spec: Any) -> Kernel | None:
    """None where this process has not loaded the layer, or its backend does not say."""
    with contextlib.suppress(Exception):
        backend = config.compilation_config.static_forward_context[layer].get_attn_backend()
        with importlib.import_module("vllm.config").set_current_vllm_config(config):
            if hasattr(backend, "get_supported_kernel_block_sizes_for_layers"):
                sizes = backend.get_supported_kernel_block_sizes_for_layers(spec, [layer])
            else:
                sizes = backend.get_supported_kernel_block_sizes()
        if sizes:
            listed = tuple(size for size in sizes if isinstance(size, int))
            return Kernel(listed, tuple(size.base for size in sizes if not isinstance(size, int)))
    return None


def _noting_reports(stock_getattr: Function) -> Function:
    def __getattr__(self: Any, attr: str) -> Any:
        found = stock_getattr(self, attr)
        if attr not in _REPORTS:
            return found

        def report(*args: Any, **kwargs: Any) -> Any:
            entries = found(*args, **kwargs)
            with contextlib.suppress(Exception):  # without notes, the planner takes fewer liberties
                _add_notes(self.vllm_config, self.global_rank, entries)
            return entries

        return report

    return __getattr__


def _add_notes(config: Any, rank: int, entries: dict[str, Any]) -> None:
    parallel = config.parallel_config
    stage = rank % parallel.world_size * parallel.pipeline_parallel_size // parallel.world_size
    for layer, entry in entries.items():
        spec = notes.spec_of(entry)
        notes.note_worker(spec, stage, None if notes.is_recurrent(spec) else kernel_of(config, layer, spec))


def _adopting_blocks(stock_initialize: Function) -> Function:
    def initialize_from_config(self: Any, kv_cache_configs: list[Any], *args: Any, **kwargs: Any) -> Any:
        groups = notes.whole_groups(kv_cache_configs[self.global_rank])
        if notes.is_replanned(groups) or any(map(_lacks_attention, kv_cache_configs)):
            _adopt(self.vllm_config.cache_config, groups)
        return stock_initialize(self, kv_cache_configs, *args, **kwargs)

    return initialize_from_config


def _lacks_attention(stage: Any) -> bool:
    """A pipeline stage with none of a hybrid's attention layers never had its block size aligned."""
    groups = notes.whole_groups(stage)
    own = [spec for group in stage.kv_cache_groups for spec in notes.specs_in(group).values()]
    hybrid = not all(notes.is_recurrent(spec) for group in groups for spec in notes.all_specs_of(group))
    return hybrid and bool(own) and all(map(notes.is_recurrent, own))


def _adopt(cache: Any, groups: list[Any]) -> None:
    """Layers and runners read block sizes from their own configuration, which the engine cannot reach."""
    specs = [spec for group in groups for spec in notes.all_specs_of(group)]
    cache.block_size = min(spec.block_size for spec in specs)
    if state := next(filter(notes.is_recurrent, specs), None):
        cache.mamba_block_size = state.block_size
        cache.mamba_page_size_padded = state.page_size_bytes
