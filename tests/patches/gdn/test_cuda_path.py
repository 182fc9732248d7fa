"""The two silent faults, through vLLM's real Triton kernels under the interpreter."""

import itertools
import os
from types import SimpleNamespace

import pytest

from vllm_overlay import runtime

pytestmark = pytest.mark.with_gdn
AFFECTED = pytest.mark.releases("-0.26")


def new_rig():
    from vllm_overlay_patches.fakes.gdn import GdnLayer
    from vllm_overlay_patches.gdn.gate_order.reproduction import leave_out_prefill_kernels

    gdn = GdnLayer(value_size=16)
    leave_out_prefill_kernels(gdn)
    return gdn


def test_drafts_get_the_same_output_and_state_wherever_they_sit():
    import torch

    from vllm_overlay_patches.fakes.gdn import Row

    gdn = new_rig()
    rows = [Row(0, 3, 9, 2, accepted=2), Row(1, 2), Row(2, 2, 9, 1, accepted=3)]
    inputs, before, results = [gdn.random_projections(row.tokens) for row in rows], gdn.pages.clone(), []
    for order in ((0, 2, 1), (1, 0, 2), (2, 1, 0)):
        gdn.pages.copy_(before)
        projections = (torch.cat([inputs[row][part] for row in order]) for part in (0, 1))
        out = gdn.triton_core([rows[row] for row in order], *projections)
        by_row = dict(zip(order, out.split([rows[row].tokens for row in order]), strict=True))
        results.append(torch.cat([by_row[0].flatten(), by_row[2].flatten(), gdn.pages.flatten()]))
    assert results[0].equal(results[1]) and results[0].equal(results[2])


def state_of(gdn, request, accepted=1):
    """The window and the state that a plain step must start from."""
    slots, (window, state) = gdn.slots(request), gdn.caches
    return window[slots[0], accepted - 1 : accepted + 2].tolist(), state[slots[accepted - 1]].tolist()


@AFFECTED
@pytest.mark.parametrize("others", ["alone", "beside drafts", "beside a prefill"])
def test_a_row_without_drafts_starts_from_its_accepted_token(others):
    from vllm_overlay_patches.fakes.gdn import Row

    gdn = new_rig()
    beside = {"alone": [], "beside drafts": [Row(1, 3, 9, 2, accepted=3)], "beside a prefill": [Row(1, 5)]}[
        others
    ]
    for accepted in (1, 2, 3):
        expected, before = state_of(gdn, 0, accepted), gdn.pages.clone()
        with gdn.step([Row(0, 1, 9, accepted=accepted), *beside]):
            assert state_of(gdn, 0) == expected
        changed = (gdn.pages != before).any(1).nonzero().flatten().tolist()
        assert changed == gdn.slots(0)[: accepted > 1]


@AFFECTED
def test_with_prefix_caching_the_slots_are_those_of_the_current_block():
    import torch

    from vllm_overlay_patches.fakes.gdn import Row

    gdn = new_rig()
    gdn.config.cache_config.mamba_cache_mode = "align"
    batch, expected = gdn.batch([Row(0, 1, context=600)]), state_of(gdn, 0, 3)
    batch.block_table_tensor = torch.tensor([[60, *gdn.slots(0)]], dtype=torch.int32)
    gdn.builder.build(0, batch, torch.tensor([3]), torch.tensor([-1]))
    assert state_of(gdn, 0) == expected


@pytest.mark.releases("0.20-0.26")
def test_a_window_with_channels_first():
    from vllm.model_executor.layers.mamba import mamba_utils

    from vllm_overlay_patches.fakes.gdn import Row

    os.environ["VLLM_SSM_CONV_STATE_LAYOUT"] = "DS"
    mamba_utils.get_conv_state_layout.cache_clear()
    gdn = new_rig()
    window = gdn.caches[0][gdn.slots(0)[0]]
    expected = window[:, 2:].clone()
    with gdn.step([Row(0, 1, 9, accepted=3)]):
        assert window[:, :3].equal(expected)


@AFFECTED
@pytest.mark.parametrize("real", [True, False])
def test_the_v1_runner_gives_its_counts_for_a_real_step_only(real):
    import torch
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    from vllm_overlay_patches.fakes.gdn import Row

    gdn = new_rig()

    class Runner(GPUModelRunner):
        """Builds as soon as vLLM's method looks at its cache groups, and then has none."""

        def __init__(self):
            self.num_accepted_tokens = SimpleNamespace(gpu=torch.tensor([3, 1]))
            self.input_batch = self.speculative_config = None

        @property
        def kv_cache_config(self):
            gdn.builder.build(0, gdn.batch([Row(0, 1, 9)]))
            return SimpleNamespace(kv_cache_groups=[])

    expected = state_of(gdn, 0, 3 if real else 1)
    scheduled = {"num_scheduled_tokens": {"request": 1}} if real else {}
    Runner()._build_attention_metadata(num_tokens=1, num_reqs=1, max_query_len=1, **scheduled)
    assert state_of(gdn, 0) == expected


@AFFECTED
def test_a_server_that_has_stopped_drafting_stops_looking():
    import torch

    from vllm_overlay_patches.fakes.gdn import Row

    gdn = new_rig()
    batch, unreadable = gdn.batch([Row(0, 1, 9)]), torch.ones(1, device="meta")
    with pytest.raises(NotImplementedError, match="meta"):
        gdn.builder.build(0, batch, unreadable, torch.tensor([-1]))
    for accepted in itertools.chain([torch.tensor([1])] * 64, [unreadable]):
        assert gdn.builder.build(0, batch, accepted, torch.tensor([-1])).num_decodes == 1


def with_the_kernel(gdn):
    """As on an accelerator."""
    from vllm_overlay_patches.gdn.draftless_state.kernel import Kernel

    gdn.builder._vllm_overlay_mover.kernel = Kernel((gdn.dtype, gdn.dtype), gdn.device)


@AFFECTED
def test_on_an_accelerator_no_count_or_length_is_read_back():
    import torch

    from vllm_overlay_patches.fakes.gdn import Row

    class OnDevice(torch.Tensor):
        def tolist(self):
            raise RuntimeError("called a synchronizing CUDA operation")

        item = __bool__ = __int__ = __index__ = tolist

    gdn = new_rig()
    with_the_kernel(gdn)
    batch, expected = gdn.batch([Row(0, 1, 9)]), state_of(gdn, 0, 3)
    batch.seq_lens = batch.seq_lens.as_subclass(OnDevice)
    gdn.builder.build(0, batch, torch.tensor([3]).as_subclass(OnDevice), torch.tensor([-1]))
    assert state_of(gdn, 0) == expected


@pytest.mark.releases("0.26")
@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("shifted_rows", [0, 3])
def test_the_kernel_moves_what_torch_does_in_every_layer(channels_first, shifted_rows):
    import torch

    from vllm_overlay_patches.gdn.draftless_state import kernel, states

    torch.manual_seed(0)
    table = (1 + torch.randperm(15)).view(5, 3).int()
    counts, lengths = torch.tensor([3, 1, 2, 3, 3]).int(), torch.tensor([9, 9, 9, 1, 9]).int()
    start, results = [torch.randn(16, 9100) for _ in range(2)], []
    for move in (states._move_with_torch, kernel.Kernel([torch.float32] * 2, torch.device("cpu")).move):
        pool = torch.stack(start)
        windows = [
            each[:, :35].view(16, 7, 5).mT if channels_first else each[:, :35].view(16, 5, 7) for each in pool
        ]
        recurrent = [each[:, 35:9035].view(16, 2, 45, 100) for each in pool]
        move(windows, recurrent, shifted_rows, table, torch.arange(4), counts, lengths)
        results.append(pool)
    changed = (results[0] != torch.stack(start)).any(2).nonzero()[:, 1].tolist()
    assert results[0].equal(results[1]) and changed == sorted(table[[0, 2], 0].tolist()) * 2


@AFFECTED
def test_a_batch_that_stock_gets_right_is_bit_for_bit_the_same():
    from vllm_overlay_patches.fakes.gdn import Row

    gdn, results = new_rig(), []
    before, projections = gdn.pages.clone(), gdn.random_projections(4)
    for switch in ("1", "0"):
        os.environ["VLLM_OVERLAY"] = switch
        runtime.load_as_plugin()
        gdn.pages.copy_(before)
        mixed = gdn.triton_core([Row(0, 3, 9, 2, accepted=3), Row(1, 1, 9)], *projections)
        plain = gdn.triton_core([Row(2, 1, 9)], *(each[:1] for each in projections))
        results.append([mixed.tolist(), plain.tolist(), gdn.pages.tolist()])
    assert results[0] == results[1]
