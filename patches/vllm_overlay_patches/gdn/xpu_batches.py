"""Splits an XPU step: speculative rows go to the torch fallback, and the others to the native kernel."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from vllm_overlay_patches.compat.xpu_kernels import RAN_FALLBACK
from vllm_overlay_patches.gdn import fallback

_PLANS = "_vllm_overlay_gdn_plans"


def describe_layer(module: Any, caches: Any, interleaved: bool) -> fallback.Layer:
    return fallback.Layer(
        key_heads=module.num_k_heads // module.tp_size,
        value_heads=module.num_v_heads // module.tp_size,
        key_size=module.head_k_dim,
        value_size=module.head_v_dim,
        interleaved=interleaved,
        conv_weight=module.conv1d.weight.flatten(1),
        conv_bias=module.conv1d.bias,
        activation=module.activation,
        a_log=module.A_log,
        dt_bias=module.dt_bias,
        conv_state=caches[0],
        recurrent_state=caches[1],
    )


def metadata_of(module: Any, context: Any) -> Any:
    """Returns the layer's attention metadata, or None in a profiling run."""
    metadata = context.attn_metadata.get(module.prefix) if isinstance(context.attn_metadata, dict) else None
    if (slots := getattr(metadata, "non_spec_state_indices_tensor", None)) is not None:
        # With speculative decoding these are a column of a wider table, which the kernels refuse or misread.
        metadata.non_spec_state_indices_tensor = slots.contiguous()  # type: ignore[union-attr]
    return metadata


def step_of(layer_name: str) -> tuple[Any, Any, Any]:
    """Looks up the layer, its metadata and the forward context, since vLLM's op is given only a name."""
    from vllm.forward_context import get_forward_context

    context = get_forward_context()
    module = context.no_compile_layers[layer_name]
    return module, metadata_of(module, context), context


def has_drafts(metadata: Any) -> bool:
    return metadata is not None and metadata.spec_sequence_masks is not None


@contextlib.contextmanager
def showing(metadata: Any, module: Any, context: Any) -> Iterator[None]:
    real, context.attn_metadata[module.prefix] = context.attn_metadata[module.prefix], metadata
    try:
        yield
    finally:
        context.attn_metadata[module.prefix] = real


def run(
    module: Any,
    layer: fallback.Layer,
    metadata: Any,
    context: Any,
    tensors: tuple[Tensor, Tensor, Tensor, Tensor],
    native: Callable[[Any, Tensor, Tensor, Tensor, Tensor], None],
) -> None:
    """`tensors` are out, z, qkvz and ba. `native` gets the same for the other rows, after their metadata."""
    out, z, qkvz, ba = tensors
    # Kept on the forward context, since metadata can outlive a step while its tensors change.
    plans = vars(context).setdefault(_PLANS, {})
    if (key := (id(metadata), layer.conv_weight.shape[1])) not in plans:
        plans[key] = (plan_for(metadata, key[1]), *_plain_rows(metadata), metadata)
    plan, plain, positions, _ = plans[key]
    fallback.step(layer, plan, qkvz, ba, out)
    fallback.copy_output_gate(layer, qkvz, z)
    vars(module)[RAN_FALLBACK] = True
    if plain is not None:
        plain_out = out.new_zeros(len(positions), *out.shape[1:])
        native(plain, plain_out, plain_out.new_empty(plain_out.shape), qkvz[positions], ba[positions])
        out.index_copy_(0, positions, plain_out)


def plan_for(metadata: Any, width: int) -> fallback.Plan:
    rows = metadata.num_spec_decodes
    return fallback.Plan(
        metadata.spec_query_start_loc[: rows + 1],
        metadata.spec_state_indices_tensor[:rows],
        metadata.num_accepted_tokens[:rows],
        metadata.spec_token_indx,
        width,
    )


def _plain_rows(metadata: Any) -> tuple[Any, Tensor | None]:
    """Returns metadata for just the rows without drafts, and their tokens' positions in the real batch."""
    tokens = metadata.num_prefill_tokens + metadata.num_decode_tokens
    if not tokens:
        return None, None
    rows = metadata.num_prefills + metadata.num_decodes  # padding comes after them
    resumes = metadata.has_initial_state
    # A prefill of one token is a decode, and prefills may come in any order.
    counts = {"num_prefills": rows, "num_prefill_tokens": tokens, "num_decodes": 0, "num_decode_tokens": 0}
    plain = dataclasses.replace(
        metadata,
        **(counts if metadata.num_prefills else {}),
        **{name: None for name in vars(metadata) if name.startswith("spec_")},
        num_spec_decodes=0,
        num_spec_decode_tokens=0,
        num_accepted_tokens=None,
        num_actual_tokens=tokens,
        non_spec_token_indx=None,
        non_spec_query_start_loc=metadata.non_spec_query_start_loc[: rows + 1],
        non_spec_state_indices_tensor=metadata.non_spec_state_indices_tensor[:rows],
        has_initial_state=None if resumes is None else resumes[:rows],
    )
    return plain, metadata.non_spec_token_indx.long()
