"""The tensors through which a worker's layers see a planned cache, made by vLLM's own runner code."""

import copy
import dataclasses
import importlib
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.v1.worker import utils

from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.fakes.engine import call_with_known

BLOCKS = 3


def layer_views(worker: Any) -> dict[str, list[list[torch.Tensor]]]:
    """For each layer and each block of a small pool in host memory, the parts of that block."""
    config, cache = worker.vllm_config, _small(worker)
    with set_current_vllm_config(config):
        groups = [_by_backend(config, index, group) for index, group in enumerate(cache.kv_cache_groups)]
        kernel_blocks = _kernel_blocks(cache, groups)
        if hasattr(utils, "allocate_kv_cache"):
            layout = config.cache_config.get_resolved_kv_cache_layout()
            views = utils.allocate_kv_cache(cache, torch.device("cpu"), layout, kernel_blocks)
        else:
            views = _from_runner(config, cache, groups, kernel_blocks)
    return {layer: _by_block(view) for layer, view in views.items()}


def overwritten_layer(worker: Any) -> str | None:
    """Each group in turn fills one block while the other groups fill the rest, and reads it back."""
    views = layer_views(worker)
    groups: list[list[str]] = [each.layer_names for each in worker.cache.kv_cache_groups if each.layer_names]
    for turn in range(len(groups)):
        owned = [(name, block) for block in range(BLOCKS) for name in groups[(turn + block) % len(groups)]]
        for mark, (layer, block) in enumerate(owned):
            for part in views[layer][block]:
                _as_integers(part).fill_(1 + mark % 127)
        for mark, (layer, block) in enumerate(owned):
            if any(_as_integers(part).ne(1 + mark % 127).any() for part in views[layer][block]):
                return layer
    return None


def _kernel_blocks(cache: Any, groups: list[list[Any]]) -> Any:
    if hasattr(utils, "prepare_kernel_block_sizes"):
        return utils.prepare_kernel_block_sizes(cache, groups)
    runner_class = importlib.import_module("vllm.v1.worker.gpu_model_runner").GPUModelRunner
    runner = runner_class.__new__(runner_class)
    runner.attn_groups = groups
    return runner._prepare_kernel_block_sizes(cache)


def _small(worker: Any) -> Any:
    cache = copy.deepcopy(worker.cache)
    if hasattr(utils, "allocate_kv_cache"):
        config = copy.copy(worker.vllm_config)
        config.cache_config = copy.copy(config.cache_config)
        config.cache_config.num_gpu_blocks_override = BLOCKS
        return call_with_known(
            kv.planner().get_kv_cache_config_from_groups,
            vllm_config=config,
            kv_cache_groups=cache.kv_cache_groups,
            num_blocks=BLOCKS,
            available_memory=worker.memory,
        )
    for tensor in cache.kv_cache_tensors:
        tensor.size = tensor.size // cache.num_blocks * BLOCKS
    return dataclasses.replace(cache, num_blocks=BLOCKS)


def _by_backend(config: Any, index: int, group: Any) -> list[Any]:
    layers = config.compilation_config.static_forward_context
    alike: dict[tuple[Any, Any], list[str]] = {}
    for name, spec in kv.specs_in(group).items():
        alike.setdefault((layers[name].get_attn_backend(), spec), []).append(name)
    return [utils.AttentionGroup(backend, names, spec, index) for (backend, spec), names in alike.items()]


def _from_runner(config: Any, cache: Any, groups: list[list[Any]], kernel_blocks: list[int]) -> Any:
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    runner = GPUModelRunner.__new__(GPUModelRunner)
    vars(runner).update(
        vllm_config=config,
        cache_config=config.cache_config,
        kv_cache_config=cache,
        attn_groups=groups,
        runner_only_attn_layers=set(),
        device=torch.device("cpu"),
    )
    return call_with_known(
        runner._reshape_kv_cache_tensors,
        kv_cache_config=cache,
        kv_cache_raw_tensors=runner._allocate_kv_cache_tensors(cache),
        kernel_block_sizes=kernel_blocks,
    )


def _by_block(view: Any) -> list[list[torch.Tensor]]:
    parts = view if isinstance(view, list) else [view]
    # Some backends put keys and values first, and blocks second.
    chunks = [part.chunk(BLOCKS, dim=int(len(part) == 2)) for part in parts]
    return [list(block) for block in zip(*chunks, strict=True)]


def _as_integers(part: torch.Tensor) -> torch.Tensor:
    return part.view({1: torch.int8, 2: torch.int16, 4: torch.int32}[part.element_size()])
