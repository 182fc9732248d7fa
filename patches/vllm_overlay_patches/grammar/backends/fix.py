"""Admission picks a backend for each request, but the manager compiles all with the first that it made."""

import copy
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.target import Function


class Refitted:
    """A grammar whose backend has masks of another width than the batch's, as with a larger tokenizer."""

    def __init__(self, grammar: Any, own_mask: Any) -> None:
        self._grammar, self._own_mask = grammar, own_mask

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        self._grammar.fill_bitmask(self._own_mask, 0)
        width = min(bitmask.shape[1], self._own_mask.shape[1])
        bitmask[batch_index].zero_()[:width] = self._own_mask[0, :width]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_grammar"), name)


def serve_each_backend(target: Target) -> None:
    if target.has("StructuredOutputManager._get_backend"):
        raise NotNeeded("this release keeps a backend of each kind")
    target.wrap("StructuredOutputManager.grammar_init", _by_backend, ["self", "request"])
    target.wrap("StructuredOutputManager._create_grammar", _refitting, ["self", "request"])
    target.wrap("StructuredOutputManager.clear_backend", _clearing_all, ["self"])
    target.get("StructuredOutputGrammar").register(Refitted)  # the scheduler asserts the type


def _by_backend(stock_init: Function) -> Function:
    def grammar_init(self: Any, request: Any) -> Any:
        if request.structured_output_request is None or self.backend is None:
            return stock_init(self, request)
        wanted = request.sampling_params.structured_outputs._backend
        if self.vllm_config.structured_outputs_config.backend != "auto" or _is_of_kind(self.backend, wanted):
            return stock_init(self, request)
        # A copy of the manager shares its threads and tokenizer, and makes the other backend by itself.
        others = vars(self).setdefault("_overlay_others", {})
        if wanted not in others:
            others[wanted] = other = copy.copy(self)
            vars(other).update(backend=None, backend_name=None, _overlay_first_backend=self.backend)
        return stock_init(others[wanted], request)

    return grammar_init


def _is_of_kind(backend: Any, name: str | None) -> bool:
    return name is None or name.replace("-", "") in type(backend).__name__.lower()


def _refitting(stock_create: Function) -> Function:
    def _create_grammar(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        grammar = stock_create(self, request, *args, **kwargs)
        if first := vars(self).get("_overlay_first_backend"):
            own_mask = self.backend.allocate_token_bitmask(1)
            if own_mask.shape != first.allocate_token_bitmask(1).shape:
                return Refitted(grammar, own_mask)
        return grammar

    return _create_grammar


def _clearing_all(stock_clear: Function) -> Function:
    def clear_backend(self: Any) -> None:
        stock_clear(self)
        for other in vars(self).pop("_overlay_others", {}).values():
            if other.backend is not None:
                other.backend.destroy()

    return clear_backend
