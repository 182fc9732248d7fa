"""Quantising most of a KV cache should make room for more tokens than not quantising it."""

from functools import partial

from vllm.v1 import kv_cache_interface

from vllm_overlay import Case, Fault
from vllm_overlay_patches.stand_ins import PRETEND_CUDA
from vllm_overlay_patches.stand_ins.kv_engine import Engine
from vllm_overlay_patches.stand_ins.kv_models import qwen
from vllm_overlay_patches.stand_ins.kv_views import overwritten_layer


def _holds_more_than_bf16(cache_type: str) -> None:
    if not hasattr(kv_cache_interface, "KVCacheLayerConfig"):  # groups cannot mix pages
        return
    model = qwen(32, 4, 32)
    plain = Engine(model)
    quantised = Engine(model, kv_cache_dtype=cache_type, kv_cache_dtype_skip_layers=["3"])
    if quantised.tokens() < plain.tokens():
        raise Fault(f"it holds {quantised.tokens():,} tokens, and a bf16 cache {plain.tokens():,}")
    if layer := overwritten_layer(quantised.workers[0]):
        raise Fault(f"the cache of {layer} is overwritten by another block")


CASES = [
    Case(f"{name} in all layers but one", partial(_holds_more_than_bf16, cache_type), PRETEND_CUDA)
    for name, cache_type in {"TurboQuant": "turboquant_k8v4", "int8": "int8_per_token_head"}.items()
]
