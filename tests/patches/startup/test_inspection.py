"""vLLM's real registry, asked about a model's class by what passes for the `vllm` command."""

import os
import sys
import threading
import types
from unittest import mock

import pytest

pytestmark = pytest.mark.before_vllm


def registry_of(script):
    from vllm.model_executor.models import registry

    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.modules["__main__"].__file__ = f"/usr/bin/{script}"
    return registry


@pytest.mark.releases("0.19, newest")
def test_a_fork_answers_as_a_new_python_does_and_leaves_no_import_behind(tmp_path):
    registry = registry_of("vllm")
    llama = registry.ModelRegistry.models["LlamaForCausalLM"]

    def ask():
        info = registry._ModelInfo.from_model_cls(llama.load_model_cls())
        return info, sys.modules["__main__"].__file__ == "/usr/bin/vllm"

    forked = registry._run_in_subprocess(ask)
    assert llama.module_name not in sys.modules
    registry_of("launcher.py")
    assert (forked, registry._run_in_subprocess(ask)) == ((forked[0], True), (forked[0], False))


@pytest.mark.releases("0.26")
def test_a_fork_that_fails_or_would_be_unsafe_leaves_the_question_to_vllm():
    import torch

    registry = registry_of("vllm")
    from vllm_overlay_patches.startup.head_start import inspection

    def asks_a_new_python(question=lambda: None):
        with mock.patch("subprocess.run", side_effect=StopIteration):
            try:
                registry._run_in_subprocess(question)
            except StopIteration:
                return True
        return False

    assert not asks_a_new_python()
    assert asks_a_new_python(lambda: 1 / 0) and asks_a_new_python(lambda: os._exit(0))
    with mock.patch.object(inspection, "_PATIENCE_SECONDS", 0.1):
        assert asks_a_new_python(lambda: threading.Event().wait())
    with open("/dev/zero"):
        assert asks_a_new_python()
    with mock.patch.object(torch.cuda, "is_initialized"):
        assert asks_a_new_python()
    assert not asks_a_new_python()
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    assert asks_a_new_python()
