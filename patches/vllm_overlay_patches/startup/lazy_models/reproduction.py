"""Imports vLLM's real model runners, and asks its router, with other models' code unimportable."""

import importlib
import sys

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.fakes import PRETEND_CUDA, require
from vllm_overlay_patches.fakes.broken_models import Broken, break_models

_ROUTER = "vllm.model_executor.layers.fused_moe.router.custom_routing_router"
_DRAFTERS = tuple(f"vllm.model_executor.models.{each}" for each in ("deepseek_eagle3", "llama_eagle3"))
_ROUTED = tuple(f"vllm.model_executor.models.{each}" for each in ("llama4", "cohere2_moe"))


def _import_runner(runner: str, *importers: str, broken: tuple[str, ...] = ()) -> None:
    if not locate(runner):
        return
    for name in (runner, *importers):  # another patch's fixture may have imported them
        sys.modules.pop(name, None)
    break_models(*broken)
    try:
        importlib.import_module(runner)
    except Broken as error:
        raise Fault(f"the model runner {error}, and fails with it") from error


def _import_v1(broken: tuple[str, ...] = ()) -> None:
    proposers = (f"vllm.v1.spec_decode.{each}" for each in ("eagle", "llm_base_proposer"))
    _import_runner("vllm.v1.worker.gpu_model_runner", *proposers, broken=broken)


def _import_v2(broken: tuple[str, ...] = ()) -> None:
    _import_runner("vllm.v1.worker.gpu.model_runner", "vllm.v1.worker.gpu.eplb_utils", broken=broken)


def _name_the_routing(broken: tuple[str, ...] = ()) -> None:
    require(locate(_ROUTER), "router for custom functions")
    router = object.__new__(importlib.import_module(_ROUTER).CustomRoutingRouter)
    vars(router).update(custom_routing_function=max, renormalize=False)
    break_models(*broken)
    try:
        kind = router.routing_method_type.name
    except Broken as error:
        raise Fault(f"a model with its own routing {error}, and fails with it") from error
    if kind != "Custom":
        raise Fault(f"a routing function of its own is taken for {kind}")


CASES = Cases(PRETEND_CUDA, _name_the_routing)
CASES.add("the V1 runner", _import_v1, _DRAFTERS, control=_import_v1, fails_on="-0.33")
CASES.add("the V2 runner", _import_v2, ("vllm.models.deepseek_v4",), control=_import_v2, fails_on="0.32-0.34")
CASES.add("a routing function", _name_the_routing, _ROUTED, fails_on="0.18-")
