"""Where a request gets its grammar in `vllm.v1.structured_output`, and a base class for changing one."""

from typing import Any

from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from vllm_overlay_patches.compat.grammars import Grammar
from vllm_overlay_patches.hook_points import HookPoint

# grammar-queue replaces the thread pool only if grammar-isolation has not.
NEW_MANAGER = HookPoint("StructuredOutputManager.__init__", order=("grammar-isolation", "grammar-queue"))
GRAMMAR_INIT = HookPoint("StructuredOutputManager.grammar_init")
# Each of these may put a proxy around the grammar, so they go from the matcher outwards.
CREATE_GRAMMAR = HookPoint(
    "StructuredOutputManager._create_grammar",
    order=("grammar-extra-eos", "grammar-termination", "grammar-guidance-stop", "grammar-backends"),
)
XGRAMMAR_CHECK = HookPoint("validate_xgrammar_grammar")
"""This one is in `backend_xgrammar`. With the backend `auto`, vLLM turns to guidance if it raises."""


@StructuredOutputGrammar.register  # the scheduler asserts the type
class Proxy:
    """Wraps a grammar, and forwards whatever it does not define itself."""

    def __init__(self, inner: Grammar) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)
