"""Fixes the tensor view of a padded page that an attention kernel splits into several kernel blocks."""

import dataclasses
from typing import Any

from torch import Tensor

from vllm_overlay import Proceed, Target

_RESHAPE = "_reshape_attention_kv_cache"


def divide_padding(target: Target) -> None:
    target.find(_RESHAPE)
    target.around(_RESHAPE, _divided)


def _divided(proceed: Proceed[Tensor], kv_raw_tensor: Tensor, kv_cache_spec: Any, num_blocks: int) -> Tensor:
    """vLLM puts a whole page between two kernel blocks, so the view runs far past the tensor."""
    page = kv_cache_spec.page_size_padded
    # A packed tensor holds other layers too, so it is larger, and this comes to 0 or 1.
    pieces = num_blocks * page // kv_raw_tensor.nbytes if page else 1
    if pieces <= 1 or page % pieces:
        return proceed()
    piece = {"block_size": kv_cache_spec.block_size // pieces, "page_size_padded": page // pieces}
    return proceed(kv_cache_spec=dataclasses.replace(kv_cache_spec, **piece))
