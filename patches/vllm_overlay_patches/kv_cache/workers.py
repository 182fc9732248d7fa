"""Has each worker report its kernels' block sizes, and later adopt the block sizes that were planned."""

import contextlib
import importlib
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.config import CacheConfig, Config
from vllm_overlay_patches.hook_points import kv_cache_config
from vllm_overlay_patches.kv_cache import notes
from vllm_overlay_patches.kv_cache.planning.geometry import Kernel

_REPORT = "GPUModelRunner.get_kv_cache_spec"


def take_part(target: Target) -> None:
    # The wrapper stands in front of every platform's worker.
    kv_cache_config.ASK_WORKER.after(target, _noting_reports)
    kv_cache_config.INITIALIZE_WORKER.before(target, _take_blocks)


def name_the_drafter(target: Target) -> None:
    # This hooks the runner, which also makes a KV cache for profiling from specs that it does not report.
    target.find(_REPORT)
    target.after(_REPORT, _note_a_drafter_with_one_table, watch=False)


def _note_a_drafter_with_one_table(entries: kv.Layers, runner: Any, /) -> None:
    drafter = getattr(runner, "drafter", None)
    if kv.needs_one_block_table(drafter):
        for layer in entries.keys() & getattr(drafter, "_draft_attn_layer_names", ()):
            notes.note_drafter(kv.spec_of(entries[layer]))


def listen_for_silence(target: Target) -> None:
    by_layer, by_spec = kv_cache_config.COLLECT_LAYERS, kv_cache_config.COLLECT_SPECS
    (by_layer if target.has(*by_layer.paths) else by_spec).after(target, notes.note_silence)


def kernel_of(config: Config, layer: str, spec: kv.Spec) -> Kernel | None:
    """Returns None if this process has not loaded the layer, or its backend does not say."""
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


def _noting_reports(found: Any, worker: kv.Worker, name: str, /) -> object:
    def report(*args: Any, **kwargs: Any) -> Any:
        entries = found(*args, **kwargs)
        with contextlib.suppress(Exception):  # without notes, vLLM's own plan stands
            _add_notes(worker.vllm_config, worker.global_rank, entries)
        return entries

    return report if name in ("get_kv_cache_spec", "get_kv_cache_layer_configs") else None


def _add_notes(config: Config, rank: int, entries: kv.Layers) -> None:
    parallel = config.parallel_config
    stage = rank % parallel.world_size * parallel.pipeline_parallel_size // parallel.world_size
    for layer, entry in entries.items():
        spec = kv.spec_of(entry)
        notes.note_worker(spec, stage, None if kv.is_recurrent(spec) else kernel_of(config, layer, spec))


def _take_blocks(worker: kv.Worker, kv_cache_configs: list[kv.Cache]) -> None:
    groups = kv.whole_groups(kv_cache_configs[worker.global_rank])
    if notes.is_replanned(groups) or any(map(_lacks_attention, kv_cache_configs)):
        _adopt(worker.vllm_config.cache_config, kv.all_specs_in(*groups))


def _lacks_attention(stage: kv.Cache) -> bool:
    """A pipeline stage with none of a hybrid's attention layers never had its block size aligned."""
    own = [spec for group in stage.kv_cache_groups for spec in kv.specs_in(group).values()]
    hybrid = not all(map(kv.is_recurrent, kv.all_specs_in(*kv.whole_groups(stage))))
    return hybrid and bool(own) and all(map(kv.is_recurrent, own))


def _adopt(cache: CacheConfig, specs: list[kv.Spec]) -> None:
    """Layers and runners read block sizes from their own configuration, which the engine cannot reach."""
    cache.block_size = min(spec.block_size for spec in specs)
    if state := next(filter(kv.is_recurrent, specs), None):
        cache.mamba_block_size = state.block_size
        cache.mamba_page_size_padded = state.page_size_bytes
