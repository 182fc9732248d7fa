"""An op of our own with the shape of Intel's 0.21 builds: it gives the kernel drafts through `getattr`."""

import sys

import pytest

from tests.support.drafting import random_script
from tests.support.switches import settings

pytestmark = [pytest.mark.with_gdn, pytest.mark.releases("0.20")]
FROM_THE_METADATA = ("non_spec_query_start_loc", "non_spec_state_indices_tensor", "non_spec_token_indx")
FROM_THE_METADATA += ("spec_query_start_loc", "spec_state_indices_tensor", "spec_token_indx")
FROM_THE_METADATA += ("num_prefills", "num_decodes", "num_spec_decodes", "num_actual_tokens")


def vendors_op(core_attn_out, z, projected_states_qkvz, projected_states_ba, layer_name):
    import torch
    from vllm.forward_context import get_forward_context

    layer, batch = get_forward_context().no_compile_layers[layer_name], get_forward_context().attn_metadata
    rows = {name: getattr(batch[layer_name], name) for name in (*FROM_THE_METADATA, "has_initial_state")}
    torch.ops._xpu_C.gdn_attention(
        *(core_attn_out, z, projected_states_qkvz, projected_states_ba),
        *(layer.num_k_heads, layer.num_v_heads, layer.head_k_dim, layer.head_v_dim),
        **{name: each.contiguous() if torch.is_tensor(each) else each for name, each in rows.items()},
        **dict(zip(("conv_state", "ssm_state"), layer.kv_cache, strict=True)),
        num_accepted_tokens=getattr(batch[layer_name], "num_accepted_tokens", None),
        conv_weights=layer.conv1d.weight.flatten(1),
        conv_bias=None,
        A_log=layer.A_log,
        dt_bias=layer.dt_bias,
        tp_size=1,
        reorder_input=True,
    )


def vendor_rig():
    from vllm_overlay_patches.fakes import xpu
    from vllm_overlay_patches.fakes.gdn import GdnLayer

    xpu.install()  # the overlay makes the registered op look its body up in the module
    with settings(VLLM_OVERLAY="0"):
        sys.modules["vllm._xpu_ops"]._gdn_attention_core_xpu_impl = vendors_op
    return GdnLayer(on_xpu=True)


def test_the_native_kernel_runs_every_draft_and_the_answers_are_right():
    from vllm_overlay_patches.compat.xpu_kernels import RAN_FALLBACK
    from vllm_overlay_patches.fakes import xpu
    from vllm_overlay_patches.fakes.drafting import largest_error

    gdn = vendor_rig()
    assert max(largest_error(gdn, random_script(seed, 2)) for seed in range(5)) < 1e-4
    assert RAN_FALLBACK not in vars(gdn.module) and any(each.num_spec_decodes for each in xpu.calls)


def test_a_step_without_drafts_finds_the_window_in_the_accepted_slot():
    from vllm_overlay_patches.fakes.drafting import Turn, largest_error

    steps = [[Turn(0, 5)], [Turn(0, 3, kept=3)], [Turn(0, 1)], [Turn(0, 3, kept=2)], [Turn(0, 1)]]
    assert largest_error(vendor_rig(), steps) < 1e-4


def test_unpatched_the_kernel_misreads_a_shorter_draft():
    from vllm_overlay_patches.fakes import xpu
    from vllm_overlay_patches.fakes.drafting import Turn, largest_error

    gdn = vendor_rig()
    with settings(VLLM_OVERLAY="0"), pytest.raises(RuntimeError, match=xpu.MISREAD):
        largest_error(gdn, [[Turn(0, 5)], [Turn(0, 2, kept=1)]])
