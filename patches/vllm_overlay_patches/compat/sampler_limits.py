"""Reads from vLLM the limits of the model runner that a configuration uses.

The runner's modules are read, not imported: a front-end process has no use for their kernels,
and on a CPU vLLM must replace some of their dependencies before they are first imported.
"""

import ast
import contextlib
import functools
import importlib
import sys
from dataclasses import dataclass

from vllm_overlay import Unrecognised
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat import runners
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.compat.config import Config

_V2_SAMPLER = "vllm.v1.worker.gpu.sample.sampler"
_V2_TABLES = "vllm.v1.worker.gpu.sample.logit_bias"
_V2_BAD_WORDS = "vllm.v1.worker.gpu.sample.bad_words"
_V2_REQUESTS = "vllm.v1.worker.gpu.states"
_STANDALONE_CPU_TABLES = "vllm.v1.worker.cpu.logits_processors"

_TABLE_SIZES = {
    "logit_bias": "MAX_NUM_LOGIT_BIAS_TOKENS",
    "allowed_token_ids": "MAX_NUM_ALLOWED_TOKEN_IDS",
    "stop_token_ids": "MAX_NUM_STOP_TOKEN_IDS",
}
_INT32_MAX = 2**31 - 1
_INT64 = range(-(2**63), 2**63)
_TORCH_GENERATOR_SEEDS = range(-(2**63), 2**64)


@dataclass(frozen=True)
class Limits:
    """None means that the runner has no such limit."""

    logit_bias: int | None = None
    allowed_token_ids: int | None = None
    stop_token_ids: int | None = None
    bad_words: int | None = None
    bad_word_tokens: int | None = None
    prompt_plus_min_tokens: int | None = None
    prompt_plus_max_tokens: int | None = None
    seeds: range | None = None
    stores_unused_seeds: bool = False


def require_readable_limits() -> None:
    if _has_v2_tables() or locate(runners.V1_MODULE) is None:
        _table_sizes(_V2_TABLES)


def limits_for(vllm_config: Config) -> Limits:
    platform = importlib.import_module("vllm.platforms").current_platform
    if platform.is_out_of_tree() or platform.is_tpu():
        return Limits()  # they bring their own runners
    if not runners.uses_v2(vllm_config, platform):
        return Limits(seeds=_TORCH_GENERATOR_SEEDS)
    if not _has_v2_tables():
        return Limits(seeds=_INT64, stores_unused_seeds=True)
    # Asked of the class, since a platform answers None for any name.
    standalone = getattr(type(platform), "uses_standalone_cpu_model_runner", lambda: False)()
    sizes = _table_sizes(_STANDALONE_CPU_TABLES if standalone else _V2_TABLES)
    return Limits(
        logit_bias=sizes["logit_bias"],
        allowed_token_ids=sizes["allowed_token_ids"],
        stop_token_ids=sizes["stop_token_ids"],
        bad_words=_bad_words_limit("MAX_NUM_BAD_WORDS"),
        bad_word_tokens=_bad_words_limit("MAX_BAD_WORDS_TOTAL_TOKENS"),
        prompt_plus_min_tokens=_INT32_MAX,
        prompt_plus_max_tokens=_INT32_MAX if "max_tokens" in source_of(_V2_REQUESTS) else None,
        seeds=_INT64,
        stores_unused_seeds=True,
    )


def _has_v2_tables() -> bool:
    return "LogitBiasState" in source_of(_V2_SAMPLER)


def _table_sizes(module: str) -> dict[str, int]:
    sizes = {}
    for parameter, name in _TABLE_SIZES.items():
        if (size := _constant(module, name)) is None:
            raise Unrecognised(f"{name} cannot be read from {module}")
        sizes[parameter] = size
    return sizes


def _bad_words_limit(name: str) -> int | None:
    """This limit was a constant at first, and later became an environment variable."""
    return _constant(_V2_BAD_WORDS, name) or getattr(
        importlib.import_module("vllm.envs"), f"VLLM_{name}", None
    )


def _constant(module: str, name: str) -> int | None:
    value = getattr(sys.modules.get(module), name, None) or _literals(module).get(name)
    return value if isinstance(value, int) else None


@functools.cache
def _literals(module: str) -> dict[str, object]:
    literals = {}
    for statement in ast.parse(source_of(module)).body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                with contextlib.suppress(ValueError):
                    literals[name] = ast.literal_eval(value)
    return literals
