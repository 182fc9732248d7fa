"""Runs the same drafting request through the real CUDA path twice: alone, and behind another request."""

import sys
from functools import partial
from typing import Any

import torch

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import INTERPRETER, require_triton
from vllm_overlay_patches.fakes.gdn import GdnLayer, Row


def leave_out_prefill_kernels(gdn: GdnLayer) -> None:
    """They are slow to interpret, and only rows with drafts are judged."""

    def chunks(**given: Any) -> Any:
        return torch.zeros_like(given["v"]), given["initial_state"]

    owner = next(each for each in type(gdn.module).__mro__ if "_forward_core" in vars(each))
    kernels = vars(sys.modules[owner.__module__])
    kernels["causal_conv1d_fn"] = lambda x, *_, **__: x
    kernels["gather_initial_states"] = lambda states, slots, *_, **__: states[slots.long()]
    kernels["scatter_states"] = lambda *_, **__: None
    kernels["chunk_gated_delta_rule"] = chunks
    if hasattr(gdn.module, "chunk_gated_delta_rule"):
        gdn.module.chunk_gated_delta_rule.forward = chunks


def _beside_a_prefill(first: bool) -> None:
    require_triton()
    gdn = GdnLayer(value_size=16)
    leave_out_prefill_kernels(gdn)
    drafting, before = Row(0, 3, context=9, drafts=2, accepted=2), gdn.pages.clone()
    qkvz, ba = gdn.random_projections(5)
    alone = gdn.triton_core([drafting], qkvz[2:], ba[2:])
    gdn.pages.copy_(before)
    if first:
        beside = gdn.triton_core([drafting, Row(1, 2)], qkvz.roll(3, 0), ba.roll(3, 0))[:3]
    else:
        beside = gdn.triton_core([Row(1, 2), drafting], qkvz, ba)[2:]
    if not (error := float((alone - beside).abs().max())) < 1e-5:
        raise Fault(f"its outputs, up to {float(alone.abs().max()):.2g} in size, change by {error:.2g}")


CASES = Cases(INTERPRETER, partial(_beside_a_prefill, first=True))
CASES.add("drafts behind a prefill", _beside_a_prefill, first=False)
