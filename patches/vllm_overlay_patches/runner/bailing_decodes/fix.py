"""vLLM puts a batch's decodes first, but this layer looks for them after the prefills."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import runner as probes

_DECODE = "BailingMoELinearAttention._decode_infer"


def read_decodes_from_the_front(target: Target) -> None:
    probes.reads_decodes_after_prefills.require(target)
    target.around(_DECODE, _with_the_decodes_alone)


def _with_the_decodes_alone(
    proceed: Proceed[Tensor],
    _: object,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state_indices_tensor: Tensor,
    attn_metadata: Any,
) -> Tensor:
    if not attn_metadata.num_prefills:
        return proceed()
    decodes = slice(attn_metadata.num_decodes)  # each has one token
    return proceed(
        q=q[decodes],
        k=k[decodes],
        v=v[decodes],
        state_indices_tensor=state_indices_tensor[decodes],
        attn_metadata=replace(attn_metadata, num_prefills=0, num_prefill_tokens=0),
    )
