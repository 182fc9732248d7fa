"""To look up any quantization method, or identify any checkpoint, vLLM imports whole models."""

import functools
import sys
from contextvars import ContextVar
from typing import Any

from vllm_overlay import Function, NotFound, Proceed, Target, noting
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.config import ModelConfig
from vllm_overlay_patches.compat.imports import modules_imported_by, words_in_quantization_claim
from vllm_overlay_patches.startup import deferral
from vllm_overlay_patches.startup.lazy_warmups.architectures import model_is, spelt_with

_ARCHITECTURE_OF = {
    "vllm.model_executor.models.deepseek_v4": "deepseek_v4",
    "vllm.models.deepseek_v4": "deepseek_v4",
    "vllm.models.deepseek_v41": "deepseek_v4",
    "vllm.models.inkling2.quant_config": "inkling2",
}
# Apart from its own architecture's names, a known `override_quantization_method` mentions only these.
_NEUTRAL_WORDS = {"quant_method", "model_type", "architectures", "fp8", "quark"}
_NONE_FOUND = "no quantization method is found in a model's code"

_examined: ContextVar[ModelConfig | None] = ContextVar("examined", default=None)


def import_only_the_method_asked_for(target: Target) -> None:
    if not modules_imported_by(target.get("get_quantization_config")) & _ARCHITECTURE_OF.keys():
        raise NotFound(_NONE_FOUND)

    def lazily(stock_get: Function) -> Function:
        without_imports = deferral.with_substitutes(stock_get, _substitute)

        def get_quantization_config(quantization: str, *args: Any, **kwargs: Any) -> Any:
            found = without_imports(quantization, *args, **kwargs)
            if not isinstance(found, deferral.Deferred):
                return found
            if _would_decline(found.origin[0], quantization, _examined.get()):
                return deferral.deferred(*found.origin, override_quantization_method=lambda *_, **__: None)
            return found.resolve()

        return get_quantization_config

    target.wrap("get_quantization_config", lazily, ["quantization"])


def note_whose_checkpoint_is_examined(target: Target) -> None:
    """`_verify_quantization` asks every method in turn whether it claims the checkpoint."""
    path = "ModelConfig._verify_quantization"
    if not (target.has(path) and any(map(locate, _ARCHITECTURE_OF))):
        raise NotFound(_NONE_FOUND)
    target.around(path, _note_the_model, watch=False)


def _note_the_model(proceed: Proceed[object], model: ModelConfig) -> object:
    return noting(_examined, model, proceed)


def _substitute(module: str, name: str) -> object | None:
    foreign = module in _ARCHITECTURE_OF and module not in sys.modules
    return deferral.deferred(module, name) if foreign else None


def _would_decline(module: str, method: str, model_config: ModelConfig | None) -> bool:
    return (
        model_config is not None
        and model_config.quantization != method
        and not model_is(_ARCHITECTURE_OF[module], model_config)
        and _claims_only_its_own_models(module)
    )


@functools.cache
def _claims_only_its_own_models(module: str) -> bool:
    """If a release let the method claim another model, skipping it would silently misread that model."""
    words = words_in_quantization_claim(module) - _NEUTRAL_WORDS
    return bool(words) and all(spelt_with(_ARCHITECTURE_OF[module], word) for word in words)
