"""Intel's llm-scaler 0.21 kernel steps through `1 + num_speculative_tokens` tokens for every speculative row.

It does not check that a row has so many, so after a shorter draft it reads other requests' tokens. Such rows
are filled up with zeros. Those come last, where nothing accepts them, so the real tokens' results stay exact.
"""

import dataclasses

import torch
from torch import Tensor

from vllm_overlay import Proceed
from vllm_overlay_patches.gdn import xpu_batches


def with_whole_drafts(
    proceed: Proceed[None],
    core_attn_out: Tensor,
    z: Tensor,
    projected_states_qkvz: Tensor,
    projected_states_ba: Tensor,
    layer_name: str,
) -> None:
    module, metadata, context = xpu_batches.step_of(layer_name)
    if not xpu_batches.has_drafts(metadata):
        return proceed()
    rows, width = metadata.num_spec_decodes, metadata.spec_state_indices_tensor.shape[1]
    given, tokens = metadata.num_spec_decode_tokens, metadata.num_actual_tokens
    if (missing := rows * width - given) <= 0:
        return proceed()
    starts = metadata.spec_query_start_loc[: rows + 1]
    places = starts[:-1, None] + torch.arange(width, device=starts.device)
    is_real, places = (places < starts[1:, None]).flatten(), places.flatten().clamp(max=given - 1)
    whole = dataclasses.replace(
        metadata,
        spec_token_indx=torch.where(
            is_real, metadata.spec_token_indx[places], tokens - 1 + (~is_real).cumsum(0)
        ),
        spec_query_start_loc=torch.arange(rows + 1, device=starts.device) * width,
        num_spec_decode_tokens=rows * width,
        num_actual_tokens=tokens + missing,
    )
    out, gate, qkvz, ba = (
        torch.cat([each[:tokens], each.new_zeros(missing, *each.shape[1:])])
        for each in (core_attn_out, z, projected_states_qkvz, projected_states_ba)
    )
    with xpu_batches.showing(whole, module, context):
        proceed(core_attn_out=out, z=gate, projected_states_qkvz=qkvz, projected_states_ba=ba)
    core_attn_out[:tokens], z[:tokens] = out[:tokens], gate[:tokens]
