"""To name a custom routing function's kind, vLLM imports two models and compares it with theirs."""

import sys

from vllm_overlay import NotFound, Target
from vllm_overlay_patches.compat.imports import modules_imported_by
from vllm_overlay_patches.startup.deferral import deferred, with_substitutes

_PATH = "CustomRoutingRouter.routing_method_type"
_COMPARED = {
    "vllm.model_executor.models.llama4": "Llama4MoE",
    "vllm.model_executor.models.cohere2_moe": "token_choice_with_bias",
}


def compare_only_with_loaded_models(target: Target) -> None:
    getter = getattr(target.find(_PATH), "fget", None)
    if not (getter and modules_imported_by(getter) & _COMPARED.keys()):
        raise NotFound(f"{_PATH} imports no model")
    target.replace(_PATH, property(with_substitutes(getter, _substitute)))


def _substitute(module: str, name: str) -> object | None:
    """A function that has not been defined is equal to none."""
    if _COMPARED.get(module) != name or module in sys.modules:
        return None
    return deferred(module, name, custom_routing_function=object())
