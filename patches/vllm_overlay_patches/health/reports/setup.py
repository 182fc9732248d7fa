"""Describes the server's setup for a crash report. A string is kept only if its name suggests no secret."""

import contextlib
import functools
import importlib.metadata
import json
import os
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from vllm_overlay import __version__
from vllm_overlay.versions import vllm_version
from vllm_overlay_patches.health.reports.errors import HIDDEN

_LIBRARIES = ("torch", "triton", "xgrammar", "llguidance", "transformers", "flashinfer-python")
_SECRET = re.compile(r"key|secret|pass|auth|credential|salt|(^|[-_.])token$", re.IGNORECASE)
_HOLDS_A_CHOICE = re.compile(
    r"(^|[-_.])(model|tokenizer|revision|dtype|quantization|method|backend|parser|mode|format|policy|cls|impl"
    r"|runner|convert|connector|role|type|algo|enable|disable|level)$",
    re.IGNORECASE,
)
_SETTINGS = {
    "model_config": "model architectures dtype quantization max_model_len runner_type enforce_eager",
    "cache_config": "block_size cache_dtype enable_prefix_caching mamba_cache_mode num_gpu_blocks",
    "scheduler_config": "max_num_seqs max_num_batched_tokens enable_chunked_prefill async_scheduling policy",
    "parallel_config": "tensor_parallel_size pipeline_parallel_size data_parallel_size",
    "speculative_config": "method num_speculative_tokens",
    "structured_outputs_config": "backend reasoning_parser",
    "kv_transfer_config": "kv_connector kv_role",
    "lora_config": "max_loras max_lora_rank",
    "device_config": "device_type",
}


@functools.cache
def versions() -> dict[str, str]:
    found = {"overlay": __version__, "vllm": vllm_version(), "python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found | {"system": platform.platform()}


def settings(config: object) -> dict[str, object]:
    """Returns the settings in effect, wherever they came from."""
    return {
        f"{part.removesuffix('_config')}.{name}": _plain(getattr(getattr(config, part), name, None))
        for part, names in _SETTINGS.items()
        if getattr(config, part, None) is not None
        for name in names.split()
    }


def variables() -> dict[str, object]:
    ours = {name: value for name, value in sorted(os.environ.items()) if name.startswith("VLLM_")}
    return {name: _safe(name, value) for name, value in ours.items()}


def flags(arguments: Sequence[str] | None = None) -> list[str]:
    """Returns nothing for a program other than vLLM's own, whose arguments could be anything."""
    if arguments is None:
        arguments = sys.argv[1:] if re.search(r"(^|/)vllm(/entrypoints/.*)?$", sys.argv[0]) else []
    return list(_safe_arguments(arguments))


def _safe_arguments(arguments: Sequence[str]) -> Iterator[str]:
    flag, values = "model", 0
    for argument in arguments:
        # A key may start with a dash too.
        if re.match(r"--?[A-Za-z][\w.-]*(=|$)", argument) and (values or not _SECRET.search(flag)):
            flag, equals, value = argument.partition("=")
            values = len(equals)
            yield flag + (f"={_safe(flag, value)}" if equals else "")
        else:
            values += 1
            yield _safe(flag, argument)


def _safe(name: str, text: str) -> str:
    try:
        value = json.loads(text)
    except ValueError:
        return str(_safe_value(name, text))
    safe = _safe_value(name, value)
    return safe if isinstance(safe, str) else json.dumps(safe)


def _safe_value(name: str, value: object) -> object:
    if _SECRET.search(name):
        return HIDDEN
    if isinstance(value, dict):
        return {key: _safe_value(key, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_safe_value(name, each) for each in value]
    return HIDDEN if isinstance(value, str) and not _HOLDS_A_CHOICE.search(name) else _plain(value)


def _plain(value: Any) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    if value is None or isinstance(value, int | float):
        return value
    return re.sub(r"(?<=://)[^/]*@|(?<=\?).*", HIDDEN, str(value))  # an address may hold a key
