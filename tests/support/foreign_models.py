"""Makes every model's code unimportable, except Llama's."""

import sys

from vllm_overlay.modules import locate

_PACKAGES = ("vllm.models.", "vllm.model_executor.models.")
_SHARED = {
    *("common", "adapters", "config", "interfaces", "interfaces_base", "module_mapping", "registry"),
    *("utils", "vision", "transformers", "expert_substitution", "llama"),
}
# To 0.33, the V1 runner imports these drafters, and what they build on, along with its own modules.
_PART_OF_THE_V1_RUNNER = {
    *("llama_eagle3", "deepseek_eagle3", "qwen3_eagle3", "qwen3_dflash", "laguna_dflash"),
    *("deepseek_v2", "qwen2", "qwen3", "laguna"),
}
_ALLOWED = _SHARED | (_PART_OF_THE_V1_RUNNER if locate("vllm.v1.worker.gpu_model_runner") else set())


def _foreign(module):
    owners = [
        module.removeprefix(package).split(".")[0] for package in _PACKAGES if module.startswith(package)
    ]
    return bool(owners) and owners[0] not in _ALLOWED


class _Blocker:
    @staticmethod
    def find_spec(name, *_):
        if _foreign(name):
            raise ImportError(f"{name} is another model's code")


def block_foreign_models():
    """Returns those that are imported already."""
    sys.meta_path.insert(0, _Blocker)
    return sorted(filter(_foreign, sys.modules))
