"""Answers the questions in a patch's or an advisory's `when`. `status` and a running server both ask here."""

import argparse
import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from vllm_overlay.errors import CONTAINED
from vllm_overlay.patch import DEVICES_OF_A_TYPE, When

_SPECULATIVE = ("speculative_config", "spec_method", "spec_model", "spec_tokens")


def _has_several_ends(model: Any) -> bool:
    ends = model.try_get_generation_config().get("eos_token_id")
    if ends is None:
        return False
    tokenizer = importlib.import_module("vllm.tokenizers").cached_tokenizer_from_config(model)
    return bool({*(ends if isinstance(ends, list) else [ends])} - {getattr(tokenizer, "eos_token_id", None)})


def _has_mamba_layers(model: Any) -> bool:
    return bool(model.is_hybrid or model.is_attention_free)


def _is_gated_delta_net(model: Any) -> bool:
    return bool(getattr(model.hf_text_config, "linear_num_value_heads", None))


_MODELS: dict[str, Callable[[Any], object]] = {
    "hybrid": lambda model: model.is_hybrid,
    "one with Mamba layers": _has_mamba_layers,
    "one with Mamba layers other than Gated DeltaNet": lambda model: (
        _has_mamba_layers(model) and not _is_gated_delta_net(model)
    ),
    "sliding-window": lambda model: model.get_sliding_window() or model.attention_chunk_size,
    "Gated DeltaNet": _is_gated_delta_net,
    "multimodal": lambda model: model.is_multimodal_model,
    "a pooling model": lambda model: model.runner_type == "pooling",
    "one with images": lambda model: getattr(model.hf_config, "vision_config", None),
    "one with several end-of-sequence tokens": _has_several_ends,
}


class Configuration:
    def __init__(self, flags: argparse.Namespace, model: Any, devices: Sequence[str]) -> None:
        """`model` is vLLM's `ModelConfig`, or None if no model is named."""
        self._flags, self._model, self._devices = flags, model, devices
        # Such a checkpoint is a drafter, and vLLM serves the model that it names.
        self._is_a_drafter = type(getattr(model, "hf_config", None)).__name__ == "SpeculatorsConfig"

    def answers(self, conditions: Iterable[When]) -> dict[str, bool]:
        """Tells whether this matches each entry of the conditions. What is not known is left out."""
        entries = sorted({entry for when in conditions for kind in when for entry in kind})
        return {entry: answer for entry in entries if (answer := self._has(entry)) is not None}

    def _has(self, entry: str) -> bool | None:
        if entry.startswith("--"):
            return self._has_flag(entry)
        if entry.startswith("VLLM_"):
            return is_switched_on(entry)
        if any(entry in each for each in DEVICES_OF_A_TYPE.values()):
            return entry in self._devices if self._devices else None
        if "*" in entry:
            return self._of_the_model(
                lambda model: any(fnmatchcase(each, entry) for each in model.architectures)
            )
        return self._of_the_model(_MODELS[entry]) if entry in _MODELS else None

    def _of_the_model(self, question: Callable[[Any], object]) -> bool | None:
        try:
            return None if self._model is None or self._is_a_drafter else bool(question(self._model))
        except CONTAINED:  # its tokenizer is not here, say
            return None

    def _has_flag(self, entry: str) -> bool | None:
        path, _, wanted = entry.removeprefix("--").partition("=")
        first, *rest = path.replace("-", "_").split(".")
        if first in _SPECULATIVE and not (rest or wanted):
            return self._is_a_drafter or any(getattr(self._flags, each, None) for each in _SPECULATIVE)
        if first == "api_key" and os.environ.get("VLLM_API_KEY"):
            return True
        if first == "kv_transfer_config" and getattr(self._flags, "kv_offloading_size", None):
            return True  # vLLM offloads through a connector
        if not hasattr(self._flags, first):
            return None
        value = getattr(self._flags, first)
        for name in rest:
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if first == "enable_prefix_caching" and value is None:
            return self._of_the_model(lambda model: model.is_prefix_caching_supported)
        if value == "auto" and "*" not in wanted:
            return None
        return (
            fnmatchcase(str(value), wanted)
            if wanted
            else value is True or value not in (None, False, 1, "", [])
        )


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip() not in ("", "0")


def devices_here() -> Sequence[str]:
    """It is empty if vLLM finds none."""
    platform = importlib.import_module("vllm.platforms").current_platform
    if platform.device_type == "cuda":
        return ("ROCm",) if platform.is_rocm() else ("CUDA",)
    return DEVICES_OF_A_TYPE.get(platform.device_type, ())
