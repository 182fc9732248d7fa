"""The layers of a model that own a KV cache, made without the model around them."""

import importlib
from collections.abc import Sequence
from typing import Any

import torch
from vllm.model_executor.layers import attention
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.model_executor.model_loader.utils import get_model_architecture, initialize_model

from vllm_overlay_patches.fakes.gdn import layer_class


class _Recurrent(MambaBase):
    """A GDN layer's state, as the model's class declares it, and none of its projections."""

    def __init__(self, config: Any, name: str) -> None:
        model = get_model_architecture(config.model_config)[0]
        self._shapes = model.get_mamba_state_shape_from_config(config)
        self._dtypes = model.get_mamba_state_dtype_from_config(config)
        self.prefix = name
        config.compilation_config.static_forward_context[name] = self

    @property
    def mamba_type(self) -> Any:
        return layer_class().mamba_type.fget(self)

    def get_state_shape(self) -> Any:
        return self._shapes

    def get_state_dtype(self) -> Any:
        return self._dtypes


def load(config: Any, layers: range, extra: Sequence[Any]) -> None:
    """Layers enter themselves in the configuration."""
    model = config.model_config.hf_text_config
    if hasattr(model, "index_topk"):  # the indexer asks for a library of device kernels
        vars(importlib.import_module("vllm.model_executor.layers.sparse_attn_indexer"))["has_deep_gemm"] = (
            lambda: True
        )
        importlib.import_module("vllm.v1.worker.workspace").init_workspace_manager(torch.device("meta"))
    if config.model_config.use_mla:  # its layer cannot be made apart from the projections
        config.device_config.device = torch.device("meta")
        initialize_model(config)
        layers = range(0)
    types = getattr(model, "layer_types", None) or ["full_attention"] * model.num_hidden_layers
    for index in layers:
        if types[index] == "linear_attention":
            _Recurrent(config, f"model.layers.{index}.linear_attn")
        elif types[index] == "chunked_attention":
            _chunked(config, index, model)
        else:
            _attention(config, index, model.num_key_value_heads, model.head_dim, None)
    further = (each for each in extra for _ in range(each.layers))
    for index, each in enumerate(further, model.num_hidden_layers):
        _attention(config, index, each.kv_heads, each.head_size, each.window)


def _chunked(config: Any, index: int, model: Any) -> None:
    importlib.import_module(f"{attention.__name__}.chunked_local_attention").ChunkedLocalAttention(
        model.num_attention_heads,
        model.head_dim,
        model.head_dim**-0.5,
        model.attention_chunk_size,
        model.num_key_value_heads,
        cache_config=config.cache_config,
        prefix=f"model.layers.{index}.self_attn.attn",
    )


def _attention(config: Any, index: int, kv_heads: int, head_size: int, window: int | None) -> None:
    home = attention if hasattr(attention, "Attention") else importlib.import_module("vllm.attention.layer")
    home.Attention(
        4 * kv_heads,
        head_size,
        head_size**-0.5,
        kv_heads,
        cache_config=config.cache_config,
        per_layer_sliding_window=window,
        prefix=f"model.layers.{index}.self_attn.attn",
    )
