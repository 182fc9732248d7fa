"""Runs vLLM's real warmups and quantization lookups for a Llama, with other models' code unimportable."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any

from vllm.config import ModelConfig, set_current_vllm_config
from vllm.model_executor.layers import quantization
from vllm.model_executor.warmup import kernel_warmup as warmups

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.fakes import PRETEND_CUDA, cuda, require
from vllm_overlay_patches.fakes.broken_models import Broken, break_imports
from vllm_overlay_patches.fakes.model import model_folder
from vllm_overlay_patches.fakes.worker import Inert, join_ranks, llama_config, make_worker

_OLDER_LAYOUT = ("vllm.model_executor.models.qwen3_vl", "vllm.model_executor.models.deepseek_v4")
_ROUTER_GEMM = "vllm.model_executor.kernels.linear.cute_dsl.ll_bf16"
_MINIMAX_WARMUP = "vllm.model_executor.warmup.minimax_m3_msa_warmup"
_SHARED_EXPERTS = "vllm.model_executor.layers.quantization.utils.config_utils"


def _is_another_model(name: str) -> bool:
    return name in _OLDER_LAYOUT or (name.startswith("vllm.models.") and name.split(".")[2] != "common")


def warm_up(worker: Any) -> None:
    if kernels := getattr(worker.vllm_config, "kernel_config", None):
        kernels.enable_jit_warmup, kernels.enable_flashinfer_autotune = True, False
    with set_current_vllm_config(worker.vllm_config):
        warmups.kernel_warmup(worker)


def autotune(worker: Any) -> None:
    if hasattr(warmups, "_run_flashinfer_autotune_dummy_runs"):
        flashinfer = vars(importlib.import_module("vllm.utils.flashinfer"))  # its tuner needs the device
        flashinfer["autotune"] = lambda **_: contextlib.nullcontext()
        flashinfer["flashinfer_get_hybrid_num_tokens_buckets"] = lambda tokens: (tokens,)
        warmups._run_flashinfer_autotune_dummy_runs(worker.model_runner)


def _autotune_alone() -> None:
    require(hasattr(warmups, "_run_flashinfer_autotune_dummy_runs"), "dummy runs for FlashInfer's tuner")
    autotune(make_worker(llama_config()))


def _warm_up_alone() -> None:
    join_ranks(llama_config())
    warm_up(make_worker(llama_config()))


def _load_fp8_checkpoint() -> None:
    chosen = ModelConfig(model=model_folder("fp8"), dtype="bfloat16").quantization
    if chosen != "fp8":
        raise RuntimeError(f"an FP8 checkpoint is taken for {chosen}")


def _ask_about_shared_experts() -> None:
    utilities = importlib.import_module(_SHARED_EXPERTS) if locate(_SHARED_EXPERTS) else None
    ask: Any = getattr(utilities, "is_shared_expert_quant_fse_compatible", None)
    require(ask, "fusing of shared experts")
    from vllm.model_executor.layers.quantization.fp8 import Fp8Config

    ask(Fp8Config(is_checkpoint_fp8_serialized=True), "mlp.experts", "mlp.shared_experts")


def _with_other_models_broken(step: Callable[[], object]) -> None:
    break_imports(_is_another_model)
    _expect_to_survive(step)


def _with_a_router_gemm_that_cannot_be_built() -> None:
    def fail(**_: Any) -> None:
        raise Broken("compiles a router GEMM that it does not have")

    require(locate(_ROUTER_GEMM), "low-latency router GEMM")
    cuda.set_capability(9, 0)
    gemm = vars(importlib.import_module(_ROUTER_GEMM))
    gemm["is_available"] = lambda: True
    gemm["ll_bf16_gemm_kernel"].warmup = fail
    vars(warmups)["is_deep_gemm_supported"] = lambda: False  # it needs the device
    _expect_to_survive(_warm_up_without_minimax)


def _warm_up_without_minimax() -> None:
    """On some Pythons, stock cannot import that model at all."""
    sys.modules[_MINIMAX_WARMUP] = Inert()  # type: ignore[assignment]
    _warm_up_alone()


def _expect_to_survive(step: Callable[[], object]) -> None:
    try:
        step()
    except Broken as broken:
        raise Fault(f"a Llama {broken}, and fails with it") from broken


def _add(name: str, fails_on: str | None, step: Callable[[], object], control: object = None) -> None:
    """The control is the same step, with the other models left importable."""
    CASES.add(name, _with_other_models_broken, step, control=control or step, fails_on=fails_on)


CASES = Cases(PRETEND_CUDA, _warm_up_without_minimax)
_add("kernel warmup", "0.24-", _warm_up_alone, _warm_up_without_minimax)
_add("FlashInfer autotuning", "0.34-", _autotune_alone)
_add("looking up the FP8 method", None, lambda: quantization.get_quantization_config("fp8"))
_add("identifying an FP8 checkpoint", None, _load_fp8_checkpoint)
_add("fusing shared experts", "0.29-0.31, 0.33-", _ask_about_shared_experts)
CASES.add("router GEMM warmup", _with_a_router_gemm_that_cannot_be_built, fails_on="0.26")
