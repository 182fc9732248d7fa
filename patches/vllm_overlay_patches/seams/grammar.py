"""Where a request gets its grammar, in `vllm.v1.structured_output`, and the ways to change one."""

import functools
from collections.abc import Callable
from typing import Any

from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from vllm_overlay import Function
from vllm_overlay_patches.compat.grammars import Grammar
from vllm_overlay_patches.seams import Seam

NEW_MANAGER = Seam("StructuredOutputManager.__init__", stages=("threads", "queue", "guard"))
START = Seam(
    "StructuredOutputManager.grammar_init", stages=("backend", "note ledger", "start helpers", "trim")
)
CREATE = Seam(
    "StructuredOutputManager._create_grammar",
    stages=("job", "matcher", "stop", "guidance's stop", "width", "guard"),
)
XGRAMMAR_CHECK = Seam("validate_xgrammar_grammar", stages=("null", "rewrite", "type lists"))
"""In `backend_xgrammar`. Under the backend `auto`, a refusal here turns to guidance."""

Layer = Callable[[type], dict[str, Function]]
"""Gives the methods of a subclass of the class that it is given."""
_LAYERS = ("unguard", "contain")  # innermost first


@StructuredOutputGrammar.register  # the scheduler asserts the type
class Proxy:
    """A grammar that matches other text than the one that it holds."""

    def __init__(self, inner: Grammar) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)


def chain_of(grammar: Any) -> list[Any]:
    """The grammar and those within it. The last is the backend's own."""
    return [grammar, *chain_of(grammar.inner)] if isinstance(grammar, Proxy) else [grammar]


def recast(grammar: object, **changes: Layer | None) -> None:
    """Changes methods of one grammar. Unlike a proxy, this adds nothing to calls of the others."""
    base, layers = vars(type(grammar)).get("_overlay_layers", (type(grammar), {}))
    chosen = tuple(map((layers | changes).get, _LAYERS))
    grammar.__class__ = _subclass(base, chosen, tuple(map(id, vars(base).values())))


@functools.lru_cache(64)
def _subclass(base: type, layers: tuple[Layer | None, ...], _methods: object) -> type:
    """`_methods` is there so that a class which is wrapped later gets new subclasses."""
    made, recipe = base, (base, dict(zip(_LAYERS, layers, strict=True)))
    for layer in filter(None, layers):
        made = type(base.__name__, (made,), {**layer(made), "__slots__": (), "_overlay_layers": recipe})
    return made
