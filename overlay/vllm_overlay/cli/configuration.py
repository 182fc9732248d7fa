"""Works out what a `vllm serve` command line would run, as the installed vLLM reads it."""

import argparse
import importlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.patch import DEVICES_OF_A_TYPE

_SPECULATIVE = ("speculative_config", "spec_method", "spec_model", "spec_tokens")
_LONGEST_MESSAGE = 500


def _has_several_ends(model: Any) -> bool:
    ends = model.try_get_generation_config().get("eos_token_id")
    if ends is None:
        return False
    tokenizer = importlib.import_module("vllm.tokenizers").cached_tokenizer_from_config(model)
    return bool({*(ends if isinstance(ends, list) else [ends])} - {getattr(tokenizer, "eos_token_id", None)})


_MODELS: dict[str, Callable[[Any], object]] = {
    "hybrid": lambda model: model.is_hybrid,
    "one with Mamba layers": lambda model: model.is_hybrid or model.is_attention_free,
    "sliding-window": lambda model: model.get_sliding_window() or model.attention_chunk_size,
    "Gated DeltaNet": lambda model: getattr(model.hf_text_config, "linear_num_value_heads", None),
    "one with images": lambda model: getattr(model.hf_config, "vision_config", None),
    "one with several end-of-sequence tokens": _has_several_ends,
}


class Configuration:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._devices = _devices_here()
        self._flags = flags = _parsed(arguments)
        self.model: str | None = flags.model
        self._model: Any = None
        if self.model:
            try:
                engine = importlib.import_module("vllm.engine.arg_utils").AsyncEngineArgs.from_cli_args(flags)
                self._model = engine.create_model_config()
            except CONTAINED as error:
                why = " ".join(describe(error).split())[:_LONGEST_MESSAGE]
                raise Refusal(f"vLLM cannot read the model {self.model}: {why}") from error
        # Such a checkpoint is a drafter, and vLLM serves the model that it names.
        self._is_a_drafter = type(getattr(self._model, "hf_config", None)).__name__ == "SpeculatorsConfig"

    def has(self, entry: str) -> bool | None:
        """Tells whether this matches an entry of a patch's `when`. It returns None if that is not known."""
        if entry.startswith("--"):
            return self._has_flag(entry)
        if any(entry in each for each in DEVICES_OF_A_TYPE.values()):
            return entry in self._devices if self._devices else None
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
        if not hasattr(self._flags, first):
            return None
        value = getattr(self._flags, first)
        for name in rest:
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if first == "enable_prefix_caching" and value is None:
            return self._of_the_model(lambda model: model.is_prefix_caching_supported)
        if value == "auto":
            return None
        return str(value) == wanted if wanted else value is True or value not in (None, False, 1)


def _devices_here() -> Sequence[str]:
    platforms: Any = importlib.import_module("vllm.platforms")
    platform = platforms.current_platform
    if not platform.device_type:  # without one, vLLM cannot even make its parser
        platforms.current_platform = importlib.import_module("vllm.platforms.cpu").CpuPlatform()
        return ()
    if platform.device_type == "cuda":
        return ("ROCm",) if platform.is_rocm() else ("CUDA",)
    return DEVICES_OF_A_TYPE.get(platform.device_type, ())


def _parsed(arguments: Sequence[str]) -> argparse.Namespace:
    class Parser(importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser):  # type: ignore[misc]
        def error(self, message: str) -> NoReturn:
            raise ValueError(message)

    parser = Parser()
    command = importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand()
    command.subparser_init(parser.add_subparsers()).set_defaults(model=None)
    given = itertools.dropwhile(lambda each: each in ("--", "vllm", "serve"), arguments)
    try:
        flags: argparse.Namespace = parser.parse_args(["serve", *given])
    except CONTAINED as error:
        raise Refusal(f"vllm serve would not take these arguments: {error}") from error
    flags.model = flags.model_tag or flags.model
    return flags
