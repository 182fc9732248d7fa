"""The view of a padded page that a kernel takes in several blocks."""

import dataclasses
from typing import Any

from vllm_overlay import NotFound, Target
from vllm_overlay.target import Function

_RESHAPE = "_reshape_attention_kv_cache"
_PARAMETERS = ["kv_raw_tensor", "kv_cache_spec", "kv_cache_shape", "kv_cache_stride_order", "num_blocks"]


def divide_padding(target: Target) -> None:
    if not target.has(_RESHAPE):
        raise NotFound(f"there is no {_RESHAPE}")
    target.wrap(_RESHAPE, _with_divided_padding, _PARAMETERS)


def _with_divided_padding(stock_reshape: Function) -> Function:
    """vLLM puts a whole page between two kernel blocks, so the view runs far past the tensor."""

    def reshape(
        kv_raw_tensor: Any,
        kv_cache_spec: Any,
        kv_cache_shape: Any,
        kv_cache_stride_order: Any,
        num_blocks: int,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if page := kv_cache_spec.page_size_padded:
            # A packed tensor holds other layers too, so it is larger, and this comes to 0 or 1.
            pieces = num_blocks * page // kv_raw_tensor.nbytes
            if pieces > 1 and page % pieces == 0:
                kv_cache_spec = dataclasses.replace(
                    kv_cache_spec,
                    block_size=kv_cache_spec.block_size // pieces,
                    page_size_padded=page // pieces,
                )
        return stock_reshape(
            kv_raw_tensor, kv_cache_spec, kv_cache_shape, kv_cache_stride_order, num_blocks, *args, **kwargs
        )

    return reshape
