"""Has all of a request's drafts accepted, then gives it none, through the real builder and CUDA path."""

from functools import partial

import torch
from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import INTERPRETER, require, require_triton
from vllm_overlay_patches.fakes.gdn import GdnLayer, Row


def _a_step_without_drafts(accepted: int) -> None:
    require_triton()
    gdn = GdnLayer(value_size=16)
    qkvz, ba = gdn.random_projections(4)
    before = gdn.pages.clone()
    for context, token in enumerate([*range(accepted), 3], 9):
        expected = gdn.triton_core([Row(0, 1, context)], qkvz[token : token + 1], ba[token : token + 1])
    gdn.pages.copy_(before)
    gdn.triton_core([Row(0, 3, context=9, drafts=2)], qkvz[:3], ba[:3])
    got = gdn.triton_core([Row(0, 1, context=9 + accepted, drafts=0, accepted=accepted)], qkvz[3:], ba[3:])
    if not (error := float((got - expected).abs().max())) < 1e-4:
        raise Fault(f"its output, up to {float(expected.abs().max()):.2g} in size, is wrong by {error:.2g}")


def _later_group(accepted: int = 3) -> None:
    """The V2 runner builds metadata for a model's first group, and only updates it for the others."""
    require("update_block_table" in vars(GDNAttentionMetadataBuilder), "GDN metadata that groups share")
    first, later = GdnLayer(value_size=16), GdnLayer(value_size=16)
    slots, states = later.slots(1), later.caches[1]
    expected = states[slots[accepted - 1]].clone()
    with first.step([Row(0, 1, context=9, drafts=0, accepted=accepted)]) as shared:
        table = torch.tensor([slots], dtype=torch.int32, device=later.device)
        own = later.builder.update_block_table(shared, table, None)
    if not states[slots[accepted - 1 if own.num_spec_decodes else 0]].equal(expected):
        raise Fault("its layers resume from the state after the first token")


CASES = Cases(INTERPRETER, partial(_a_step_without_drafts, 1))
CASES.add("no drafts after three accepted tokens", _a_step_without_drafts, 3)
CASES.add("the same in a later cache group", _later_group, control=partial(_later_group, 1), fails_on="0.31")
