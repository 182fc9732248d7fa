"""Probes of what vLLM and Triton do at start-up."""

import ast
import inspect
import sys

from vllm_overlay import Target
from vllm_overlay_patches.compat.code import names_used_by, source_of
from vllm_overlay_patches.compat.probes import Finding, finding, probe

_DECORATED = ["@decorate(first(), lambda: 0)\n", "def function():\n", "    pass\n"]
_DROPPED_BY_TRANSFORMERS = ("PixtralRotaryEmbedding", "position_ids_in_meshgrid")


@probe("only the ranks that have cores are logged")
def logs_cores_of_unbound_ranks(target: Target) -> Finding:
    parse = target.find("OMPProcessManager._parse_omp_threads_bind_env")
    return finding(fixed="enumerate" in names_used_by(parse))


@probe("an engine can be started early only on Linux")
def starts_the_engine_late(target: Target) -> Finding:
    return finding(faulty=target.has("main"), fixed=sys.platform != "linux")


@probe("the router GEMM is warmed up only for a model that uses it")
def warms_the_router_for_every_model(target: Target) -> Finding:
    parameters = inspect.signature(target.find("_warmup_ll_bf16_router_gemm")).parameters.values()
    return finding(fixed=any(each.default is each.empty for each in parameters))


@probe("this transformers has every name that vLLM's Pixtral imports")
def pixtral_imports_dropped_names(target: Target) -> Finding:
    can_be_read = source_of("vllm.model_executor.models.pixtral")
    return finding(faulty=can_be_read, fixed=can_be_read and not names_that_pixtral_misses(target))


def names_that_pixtral_misses(target: Target) -> list[str]:
    statements = ast.parse(source_of("vllm.model_executor.models.pixtral")).body
    imports = (each for each in statements if isinstance(each, ast.ImportFrom))
    names = (alias.name for each in imports if each.module == target.module.__name__ for alias in each.names)
    return [name for name in names if name in _DROPPED_BY_TRANSFORMERS and not target.has(name)]


@probe("this Triton does not generate code with LLVM")
def runs_llvm_in_process(target: Target) -> Finding:
    return finding(faulty=target.has("llvm.translate_to_asm"), fixed=not target.has("llvm"))


@probe("vLLM runs without Triton here")
def interpolates_with_triton(target: Target) -> Finding:
    faulty = target.has("triton_pos_embed_interpolate") and target.has("pos_embed_interpolate_native")
    return finding(faulty=faulty, fixed=not getattr(target.module, "HAS_TRITON", True))


@probe("this Python reads the whole source of a decorated function")
def cuts_decorated_source_short(_: Target) -> Finding:
    return finding(fixed=inspect.getblock(_DECORATED) == _DECORATED)
