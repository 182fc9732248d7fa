"""vLLM gathers the speculative tokens' q, k and v out of a mixed batch, but passes `a` and `b` whole."""

from contextvars import ContextVar
from typing import Any

from torch import Tensor

from vllm_overlay import Proceed, Target, noting
from vllm_overlay_patches.compat.probes import runner as probes

_speculative_tokens: ContextVar[Tensor | None] = ContextVar("speculative_tokens", default=None)


def gather_gates(target: Target) -> None:
    probes.passes_gdn_gates_ungathered.require(target)
    current_context = target.get("get_forward_context")

    def note_a_mixed_batch(proceed: Proceed[object], layer: Any) -> object:
        batches = current_context().attn_metadata
        batch = batches.get(layer.prefix) if isinstance(batches, dict) else None
        if batch is None or batch.spec_sequence_masks is None or not batch.num_prefills + batch.num_decodes:
            return proceed()
        return noting(_speculative_tokens, batch.spec_token_indx, proceed)

    # A subclass with its own core does not switch the patch off, since other layers may still need it.
    target.around(probes.gdn_core_in(target), note_a_mixed_batch, watch=False)
    target.around(probes.GDN_UPDATE, _gather)


def _gather(proceed: Proceed[object], a: Tensor, b: Tensor, num_accepted_tokens: Tensor | None) -> object:
    if (tokens := _speculative_tokens.get()) is None or num_accepted_tokens is None:
        return proceed()
    return proceed(a=a.index_select(0, tokens), b=b.index_select(0, tokens))
