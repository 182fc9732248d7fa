"""Quantising most of a KV cache should make room for more tokens than not quantising it."""

from vllm_overlay import Cases, Fault, NotTried
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.fakes import PRETEND_CUDA, require
from vllm_overlay_patches.fakes.kv_engine import Engine
from vllm_overlay_patches.fakes.kv_models import qwen
from vllm_overlay_patches.fakes.kv_views import overwritten_layer
from vllm_overlay_patches.kv_cache.page_size.reproduction import a_plain_hybrid


def _holds_more_than_bf16(cache_type: str) -> None:
    require(kv.describes_unlike_pages(), "cache groups that can mix pages")
    model = qwen(32, 4, 32)
    plain = Engine(model)
    quantised = Engine(model, kv_cache_dtype=cache_type, kv_cache_dtype_skip_layers=["3"])
    if quantised.tokens() < plain.tokens():
        raise Fault(f"it holds {quantised.tokens():,} tokens, and a bf16 cache {plain.tokens():,}")
    if layer := overwritten_layer(quantised.workers[0]):
        raise Fault(f"the cache of {layer} is overwritten by another block")


def _turboquant() -> None:
    if not kv.overlays_unlike_pages():
        raise NotTried("this vLLM cannot overlay unlike pages, so such a cache stays smaller than a bf16 one")
    _holds_more_than_bf16("turboquant_k8v4")


CASES = Cases(PRETEND_CUDA, a_plain_hybrid)
CASES.add("TurboQuant in all layers but one", _turboquant, fails_on="0.35")
CASES.add("int8 in all layers but one", _holds_more_than_bf16, "int8_per_token_head")
