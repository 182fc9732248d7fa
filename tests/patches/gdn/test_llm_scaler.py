"""A layer of our own with the shape of Intel's: one method projects, refuses drafts and calls the kernel."""

import sys

import pytest

from tests.support.drafting import random_script
from tests.support.packages import write_modules

pytestmark = [pytest.mark.with_gdn, pytest.mark.releases("0.20")]
VENDOR_MODULE = """
import torch
from vllm.forward_context import get_forward_context

from vllm_overlay_patches.fakes.gdn import layer_class

ROWS = ("num_prefills", "num_decodes", "has_initial_state", "non_spec_query_start_loc",
        "non_spec_state_indices_tensor", "num_actual_tokens")


class Qwen3_5GatedDeltaNet(layer_class()):
    takes_a_shortcut = False

    def __init__(self, config, vllm_config, prefix):
        super().__init__(config, vllm_config, prefix, gqa_interleaved_layout=True)

    def get_state_shape(self):
        window, (heads, value, key) = super().get_state_shape()
        return window, (heads, key, value)

    def forward(self, hidden_states, output):
        self.forward_xpu(hidden_states, output)

    def forward_xpu(self, hidden_states, output):
        context = get_forward_context()
        core, gate = torch.zeros(2, len(hidden_states), self.num_v_heads, self.head_v_dim)
        if context.attn_metadata is not None and not self.takes_a_shortcut:
            batch = context.attn_metadata[self.prefix]
            if batch.spec_sequence_masks is not None:
                raise NotImplementedError("no drafts here")
            window, state = self.kv_cache[context.virtual_engine]
            torch.ops._xpu_C.gdn_attention(
                core, gate, self.in_proj_qkvz(hidden_states)[0], self.in_proj_ba(hidden_states)[0],
                self.num_k_heads, self.num_v_heads, self.head_k_dim, self.head_v_dim,
                conv_state=window, ssm_state=state, conv_weights=self.conv1d.weight.flatten(1),
                conv_bias=None, activation="silu", A_log=self.A_log, dt_bias=self.dt_bias, tp_size=1,
                **{name: getattr(batch, name) for name in ROWS},
            )
        output[:] = self.out_proj(self.norm(core.flatten(0, 1), gate.flatten(0, 1)).view(len(core), -1))[0]
"""


def vendor_rig(folder, patched=True):
    """The file takes the place of vLLM's qwen3_5.py, so that the overlay finds it by itself."""
    import vllm.model_executor.models as models

    from vllm_overlay import runtime
    from vllm_overlay_patches.fakes.gdn import GdnLayer

    name = "qwen3_5" if patched else "unwatched"
    write_modules(folder, **{name: VENDOR_MODULE})
    models.__path__.insert(0, str(folder))
    __import__(f"{models.__name__}.{name}")
    assert not any(status.broken for status in runtime.patch_statuses())
    return GdnLayer(on_xpu=True, module_class=sys.modules[f"{models.__name__}.{name}"].Qwen3_5GatedDeltaNet)


def test_unpatched_it_refuses(tmp_path):
    from vllm_overlay_patches.fakes.drafting import Turn, largest_error

    with pytest.raises(NotImplementedError, match="no drafts here"):
        largest_error(vendor_rig(tmp_path, patched=False), [[Turn(0, 4)], [Turn(0, 3, kept=2)]])


def test_drafts_are_served(tmp_path):
    import torch

    from vllm_overlay_patches.fakes import xpu
    from vllm_overlay_patches.fakes.drafting import largest_error

    gdn = vendor_rig(tmp_path)
    assert max(largest_error(gdn, random_script(seed, 2)) for seed in range(5)) < 1e-4
    assert torch.ops._xpu_C.gdn_attention is xpu.gdn_attention


def test_drafts_are_served_under_torch_compile(tmp_path):
    import torch
    from vllm import envs

    from vllm_overlay.vllm_envs import TRACED_FACTOR
    from vllm_overlay_patches.fakes.drafting import largest_error

    assert TRACED_FACTOR not in envs.compile_factors()
    gdn = vendor_rig(tmp_path)
    compiled = torch.compile(gdn.module, backend="aot_eager", fullgraph=True, dynamic=True)
    assert largest_error(gdn, random_script(1, 2), module=compiled) < 1e-4
    assert "gdn-xpu-drafts" in envs.compile_factors()[TRACED_FACTOR]


def test_a_path_that_avoids_the_kernel_is_an_error(tmp_path):
    from vllm_overlay_patches.fakes.drafting import Turn, largest_error

    gdn = vendor_rig(tmp_path)
    gdn.module.takes_a_shortcut = True
    with pytest.raises(RuntimeError, match="without calling gdn_attention"):
        largest_error(gdn, [[Turn(0, 4)], [Turn(0, 3, kept=2)]])
