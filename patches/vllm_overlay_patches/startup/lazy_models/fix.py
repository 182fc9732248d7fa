"""Some of vLLM's modules import models only to check later whether one of them is being served.

A hook runs after its module, which is too late. So it is on the package, and sets up an import finder.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from vllm_overlay import NotFound, Target
from vllm_overlay_patches.compat.imports import imports_at_its_top
from vllm_overlay_patches.startup.deferral import call_substituting, deferred

_DRAFTERS = {
    f"vllm.model_executor.models.{module}": name
    for module, name in (
        ("deepseek_eagle3", "Eagle3DeepseekV2ForCausalLM"),
        ("laguna_dflash", "DFlashLagunaForCausalLM"),
        ("llama_eagle3", "Eagle3LlamaForCausalLM"),
        ("qwen3_dflash", "DFlashQwen3ForCausalLM"),
        ("qwen3_eagle3", "Eagle3Qwen3ForCausalLM"),
    )
}
_DEFERRED = _DRAFTERS | {"vllm.models.deepseek_v4.common.eplb_util": "dspark_draft_supports_eplb"}
"""vLLM only calls each of these, or passes it to `isinstance`."""
_IMPORTERS = {
    "vllm.v1.spec_decode": ("eagle", "llm_base_proposer"),
    "vllm.v1.worker.gpu": ("eplb_utils", "spec_decode.dspark.utils"),
}
_WORD = "_overlay_defers_in"


def defer_imports_below(target: Target) -> None:
    package = target.module.__name__
    candidates = (f"{package}.{each}" for each in _IMPORTERS[package])
    importers = [each for each in candidates if imports_at_its_top(each, _DEFERRED)]
    if not importers:
        raise NotFound(f"no module of {package} imports a model at its top")
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    target.add(_WORD, importers)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not any(name in getattr(sys.modules.get(package), _WORD, ()) for package in _IMPORTERS):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        code = self.get_code(self.name)
        assert code is not None
        call_substituting(exec, code, _substitute, code, vars(module))


def _substitute(module: str, name: str) -> object | None:
    return deferred(module, name) if _DEFERRED.get(module) == name and module not in sys.modules else None
