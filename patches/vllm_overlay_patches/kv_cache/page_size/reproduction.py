"""Takes hybrid models through vLLM's start-up as far as the cache's tensors and the scheduler."""

from collections.abc import Callable

from vllm_overlay import Cases, Fault, NotTried, describe
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.runners import V1_MODULE
from vllm_overlay_patches.fakes import PRETEND_CUDA, cuda, require
from vllm_overlay_patches.fakes.kv_engine import Engine, Extra, takes_argument
from vllm_overlay_patches.fakes.kv_models import deepseek_sparse, kimi_linear, llama4, qwen
from vllm_overlay_patches.fakes.kv_views import overwritten_layer
from vllm_overlay_patches.kv_cache.replanning import raised_while_unifying

_SIGNS = (
    "page size",
    "hash_block_size",
    "out of bounds for storage",
    "unpadded pages",
    "kernel block split",
    "chunked local attention",
    "same kv cache group",
)


def _starts(start: Callable[[], Engine]) -> None:
    try:
        engine = start()
        engine.new_scheduler().kv_cache_manager.coordinator.find_longest_cache_hit([], 0)
        overwritten = [layer for worker in engine.workers if (layer := overwritten_layer(worker))]
    except (AssertionError, NotImplementedError, RuntimeError, ValueError) as error:
        if any(sign in str(error) for sign in _SIGNS) or raised_while_unifying(error):
            raise Fault(describe(error)) from error
        raise
    if overwritten:
        raise Fault(f"the cache of {overwritten[0]} is overwritten by another block")


def a_plain_hybrid() -> None:
    _starts(lambda: Engine(qwen(4, 2, 32)))


def _a_wider_drafter() -> Engine:
    return Engine(qwen(8, 2, 32), [Extra(1, 8)], drafts=3)


def _a_narrow_drafter_on_flashinfer() -> Engine:
    return Engine(qwen(4, 4, 48), [Extra(1, 3)], drafts=3, attention_backend="FLASHINFER")


def _a_window_left_out_of_fp8() -> Engine:
    require(takes_argument("kv_cache_dtype_skip_layers"), "--kv-cache-dtype-skip-layers")
    window = Extra(1, 8, window=2048)
    return Engine(
        qwen(4, 4, 48), [window], kv_cache_dtype="fp8", kv_cache_dtype_skip_layers=["sliding_window"]
    )


def _latent_attention() -> Engine:
    cuda.set_capability(9, 0)
    try:
        return Engine(kimi_linear(layers=4), [Extra(1, 8)], drafts=3)
    except NotImplementedError as error:
        if "Mamba with speculative decoding is not supported" in str(error):
            raise NotTried("this vLLM takes no drafts with Kimi-Linear") from error
        raise


def _chunked_attention() -> Engine:
    """Stock starts, and dies of the first request."""
    return Engine(llama4(4), [Extra(1, 4)])


def _sparse_attention() -> Engine:
    require(locate("vllm.model_executor.layers.sparse_attn_indexer"), "sparse indexer that the fake knows")
    cuda.set_capability(9, 0)
    try:
        return Engine(deepseek_sparse(1), [Extra(1, 8, window=2048)])
    except AssertionError as error:
        if "MLA is not supported for sliding" in str(error):
            raise NotTried("this vLLM takes no window beside latent attention") from error
        raise


def _a_deep_draft_model() -> Engine:
    require(
        locate(V1_MODULE) and locate("vllm.v1.spec_decode.draft_model"), "V1 runner that takes a draft model"
    )
    return Engine(qwen(8, 2, 32), [Extra(7, 2, on_v1=True)])


def _a_stage_with_no_attention() -> Engine:
    engine = Engine(qwen(8, 2, 64), first_stage_layers=3)
    blocks = [(each.cache_config.block_size, each.cache_config.mamba_block_size) for each in engine.workers]
    if len(set(blocks)) > 1:
        raise Fault(f"the stages' attention and Mamba blocks are {blocks[0]} and {blocks[1]} tokens")
    return engine


CASES = Cases(PRETEND_CUDA, a_plain_hybrid)
CASES.add("a wider drafter", _starts, _a_wider_drafter, fails_on="-0.25")
CASES.add("a narrow drafter on FlashInfer", _starts, _a_narrow_drafter_on_flashinfer, fails_on="-0.34")
CASES.add("a window left out of fp8", _starts, _a_window_left_out_of_fp8, fails_on="0.20-0.27")
CASES.add("latent attention with a drafter", _starts, _latent_attention, fails_on="0.18-0.25, 0.29-")
CASES.add("a pipeline stage with no attention", _starts, _a_stage_with_no_attention, fails_on="0.20-")
CASES.add("chunked attention with a drafter", _starts, _chunked_attention)
CASES.add("sparse attention with a drafter's window", _starts, _sparse_attention, fails_on="0.26")
CASES.add("a draft model of many layers", _starts, _a_deep_draft_model, fails_on="0.18-0.33")
