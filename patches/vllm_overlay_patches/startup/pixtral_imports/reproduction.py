"""Imports vLLM's real LLaVA, and builds Pixtral's vision tower, beside the transformers that is installed."""

import importlib
from importlib.metadata import version

import torch
from packaging.version import Version
from transformers import PixtralVisionConfig
from vllm.config import set_current_vllm_config

from vllm_overlay import Cases, ClearerError, Fault
from vllm_overlay_patches.fakes import PRETEND_CUDA
from vllm_overlay_patches.fakes.worker import join_ranks, llama_config

_FAILS_ON = None if Version(version("transformers")).release >= (5, 17) else ""


def _import_model(name: str) -> None:
    try:
        importlib.import_module(f"vllm.model_executor.models.{name}")
    except ImportError as error:
        if "PixtralRotaryEmbedding" not in str(error):
            raise
        raise Fault(f"{name} cannot be imported: {str(error).partition(' (')[0]}") from error


def _build_the_tower() -> None:
    _import_model("pixtral")
    from vllm.model_executor.models.pixtral import PixtralHFVisionModel

    shape = PixtralVisionConfig(
        hidden_size=64, intermediate_size=64, num_attention_heads=1, num_hidden_layers=0
    )
    join_ranks(llama_config())
    try:
        with set_current_vllm_config(llama_config()), torch.device("cpu"):
            PixtralHFVisionModel(shape)
    except ImportError as error:
        if "transformers<" not in str(error):
            raise
        raise ClearerError(str(error)) from error


CASES = Cases(PRETEND_CUDA, lambda: _import_model("clip"))
CASES.add("LLaVA", _import_model, "llava", fails_on=_FAILS_ON)
CASES.add("Pixtral's vision tower", _build_the_tower, fails_on=_FAILS_ON)
