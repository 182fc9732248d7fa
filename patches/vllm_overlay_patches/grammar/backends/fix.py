"""vLLM picks a backend for each request, but the manager compiles all with the first one that it made."""

import copy
from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat.grammars import Grammar
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request
from vllm_overlay_patches.hook_points.grammar import CREATE_GRAMMAR, GRAMMAR_INIT, Proxy


class Refitted(Proxy):
    """A grammar whose backend has a bitmask of another width than the batch's, as with a larger tokenizer."""

    def __init__(self, inner: Grammar, own_mask: Any) -> None:
        self.inner, self._own_mask = inner, own_mask

    def fill_bitmask(self, bitmask: Any, batch_index: int, *args: Any, **kwargs: Any) -> None:
        self.inner.fill_bitmask(self._own_mask, 0, *args, **kwargs)
        width = min(bitmask.shape[1], self._own_mask.shape[1])
        bitmask[batch_index].zero_()[:width] = self._own_mask[0, :width]


class _Others(dict[str, GrammarManager]):
    """Holds a copy of the manager for each further backend. The copies share its threads and tokenizer."""


def serve_each_backend(target: Target) -> None:
    probes.compiles_with_the_first_backend.require(target)
    GRAMMAR_INIT.around(target, _by_backend)
    CREATE_GRAMMAR.after(target, _refit)
    target.after("StructuredOutputManager.clear_backend", _clear_the_others)


def _by_backend(proceed: Proceed[None], manager: GrammarManager, request: Request) -> None:
    if request.structured_output_request is None or manager.backend is None:
        return proceed()
    wanted = request.sampling_params.structured_outputs._backend
    is_served = wanted is None or wanted.replace("-", "") in type(manager.backend).__name__.lower()
    if is_served or manager.vllm_config.structured_outputs_config.backend != "auto":
        return proceed()
    others = attached(manager, _Others)
    if wanted not in others:
        others[wanted] = other = copy.copy(manager)
        vars(other).update(backend=None, backend_name=None, _overlay_first_backend=manager.backend)
    return proceed(manager=others[wanted])


def _refit(grammar: Grammar, manager: GrammarManager) -> Refitted | None:
    if first := getattr(manager, "_overlay_first_backend", None):
        own_mask = manager.backend.allocate_token_bitmask(1)
        if own_mask.shape != first.allocate_token_bitmask(1).shape:
            return Refitted(grammar, own_mask)
    return None


def _clear_the_others(_: None, manager: GrammarManager) -> None:
    others = attached(manager, _Others)
    while others:
        if (backend := others.popitem()[1].backend) is not None:
            backend.destroy()
