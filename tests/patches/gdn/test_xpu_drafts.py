"""The real layer and metadata builder, with torch in place of Intel's kernel."""

import importlib
import os

import pytest

from tests.support.drafting import random_script
from vllm_overlay import Fault, runtime

pytestmark = pytest.mark.with_gdn
WITH_A_FALLBACK = pytest.mark.releases("0.20-0.26")
# Against transformers in fp32, on outputs of about 5 in size.
TOLERANCE = {"float32": 1e-4, "float16": 3e-2, "bfloat16": 0.3}


def xpu_rig(takeover=True, **options):
    from vllm_overlay_patches.fakes.gdn import GdnLayer

    if takeover:
        os.environ["VLLM_OVERLAY_ENABLE"] = "gdn-xpu-takeover"
        runtime.load_as_plugin()
    return GdnLayer(on_xpu=True, **options)


def in_transformers(gdn):
    """Older transformers lack Qwen3.5. Its layer is Qwen3-Next's, with the projections' rows reordered."""
    import torch
    from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextConfig, Qwen3NextGatedDeltaNet

    weights = {name: tensor.float() for name, tensor in gdn.module.state_dict().items()}
    if not gdn.interleaved:
        heads, keys, values = gdn.module.num_k_heads, gdn.module.key_dim, gdn.module.value_dim
        for name, sizes in (("qkvz", [keys, keys, values, values]), ("ba", gdn.module.num_v_heads)):
            parts = weights[f"in_proj_{name}.weight"].split(sizes)
            by_head = torch.cat([part.unflatten(0, (heads, -1)) for part in parts], dim=1)
            weights[f"in_proj_{name}.weight"] = by_head.flatten(0, 1)
    layer = Qwen3NextGatedDeltaNet(Qwen3NextConfig(**gdn.sizes), 0)
    layer.load_state_dict(weights)
    return lambda hidden: layer(hidden.float()[None])[0]


@WITH_A_FALLBACK
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("drafts", "dtype"), [(1, "float32"), (2, "float32"), (8, "float32"), (3, "float16"), (3, "bfloat16")]
)
def test_random_scripts_match_transformers_over_the_accepted_tokens(interleaved, drafts, dtype):
    import torch

    from vllm_overlay_patches.fakes.drafting import largest_error

    gdn = xpu_rig(interleaved=interleaved, drafts=drafts, dtype=getattr(torch, dtype))
    assert gdn.module.head_k_dim != gdn.module.head_v_dim
    errors = [largest_error(gdn, random_script(seed, drafts), in_transformers(gdn)) for seed in range(5)]
    assert max(errors) < TOLERANCE[dtype]


@WITH_A_FALLBACK
@pytest.mark.parametrize(
    ("way", "dtype", "interleaved"),
    [
        ("triton", "float32", False),
        ("triton", "float16", True),
    ],
)
def test_the_compiled_kernels_match_transformers_too(way, dtype, interleaved):
    import torch

    from tests.support.gdn import always_run
    from vllm_overlay_patches.fakes.drafting import largest_error
    from vllm_overlay_patches.gdn import in_torch

    always_run(way)
    del in_torch.step
    gdn = xpu_rig(interleaved=interleaved, drafts=3, dtype=getattr(torch, dtype))
    assert largest_error(gdn, random_script(0, 3), in_transformers(gdn)) < TOLERANCE[dtype]


@WITH_A_FALLBACK
@pytest.mark.parametrize("interleaved", [False, True])
def test_one_rank_of_two(interleaved):
    from vllm_overlay_patches.fakes.drafting import largest_error

    assert largest_error(xpu_rig(interleaved=interleaved, ranks=2), random_script(0, 2)) < 1e-4


@WITH_A_FALLBACK
def test_under_torch_compile():
    import torch

    from vllm_overlay_patches.fakes.drafting import largest_error

    gdn = xpu_rig()
    compiled = torch.compile(gdn.module, backend="aot_eager", fullgraph=True, dynamic=True)
    assert largest_error(gdn, random_script(1, 2), module=compiled) < 1e-4


@WITH_A_FALLBACK
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-2)])
def test_outputs_and_both_caches_match_the_triton_kernels(dtype, tolerance):
    import torch

    from vllm_overlay_patches.fakes.gdn import NAME, Row

    gdn = xpu_rig(dtype=getattr(torch, dtype))
    rows = [Row(0, 2, 9, 1, accepted=3), Row(1, 3, 9, 2, accepted=2), Row(2, 1, 9, 0, accepted=1)]
    qkvz, ba = gdn.random_projections(6)
    before = gdn.pages.clone()
    expected, expected_pages = gdn.triton_core(rows, qkvz, ba), gdn.pages.clone()
    gdn.pages.copy_(before)
    with gdn.step(rows):
        torch.ops.vllm.gdn_attention_core_xpu(out := torch.zeros_like(expected), out.clone(), qkvz, ba, NAME)
    assert (out - expected).abs().max() < tolerance and (gdn.pages - expected_pages).abs().max() < tolerance
    assert (gdn.pages - before).abs().max() > 1


@WITH_A_FALLBACK
def test_only_rows_without_drafts_reach_the_kernel_and_padding_reaches_nothing():
    import torch

    from vllm_overlay_patches.fakes import xpu
    from vllm_overlay_patches.fakes.gdn import Row

    gdn = xpu_rig()
    rows, hidden = [Row(0, 4), Row(1, 3, 9, 2), Row(2, 1, 9)], torch.randn(8, 32)
    before = gdn.pages.clone()
    expected, expected_pages = gdn.forward(rows, hidden), gdn.pages.clone()
    (call,) = xpu.calls
    assert (call.num_spec_decodes, call.non_spec_query_start_loc.tolist()) == (0, [0, 4, 5])
    gdn.pages.copy_(before)
    padded = gdn.forward([*rows, Row(3, 0)], torch.cat([hidden, torch.randn(3, 32)]))
    assert torch.allclose(padded[:8], expected, atol=1e-5) and torch.allclose(
        gdn.pages, expected_pages, atol=1e-5
    )


@WITH_A_FALLBACK
def test_a_step_is_planned_once_for_all_layers():
    import torch

    from vllm_overlay_patches.fakes.gdn import NAME, Row
    from vllm_overlay_patches.gdn import fallback

    gdn, plans, plan = xpu_rig(), [], fallback.Plan
    fallback.Plan = lambda *arguments: plans.append(plan(*arguments)) or plans[-1]
    for _ in range(2):
        with gdn.step([Row(0, 3, 9, 2)]):
            for _ in range(3):
                out = torch.zeros(3, 4, 8)
                torch.ops.vllm.gdn_attention_core_xpu(out, out.clone(), *gdn.random_projections(3), NAME)
    assert len(plans) == 2


@pytest.mark.releases("0.26")
def test_without_the_takeover_the_kernel_keeps_its_drafts_and_its_refusal_names_the_switch():
    from vllm_overlay_patches.fakes import xpu
    from vllm_overlay_patches.fakes.drafting import largest_error

    gdn = xpu_rig(takeover=False)
    # Some rows go without drafts, so this also moves states in the layout of that kernel.
    assert max(largest_error(gdn, random_script(seed, 2, ragged=False)) for seed in range(5)) < 1e-4
    assert any(call.num_spec_decodes for call in xpu.calls)
    with pytest.raises(RuntimeError, match=r"VLLM_OVERLAY_ENABLE=gdn-xpu-takeover.*spec_token =="):
        largest_error(gdn, random_script(0, 2))


@pytest.mark.releases("0.26")
def test_the_takeover_never_alternates_with_the_kernel():
    from vllm_overlay_patches.fakes import xpu
    from vllm_overlay_patches.fakes.drafting import largest_error

    assert largest_error(xpu_rig(), random_script(0, 2, ragged=False)) < 1e-4
    assert xpu.calls and not any(call.num_spec_decodes for call in xpu.calls)


@pytest.mark.releases("0.20")
def test_switching_the_patch_off_restores_the_op():
    from vllm_overlay_patches.fakes.drafting import largest_error

    gdn = xpu_rig()
    os.environ["VLLM_OVERLAY_DISABLE"] = "gdn-xpu-drafts"
    runtime.load_as_plugin()
    with pytest.raises((AssertionError, RuntimeError)):
        largest_error(gdn, random_script(0, 2))


@pytest.mark.releases("0.20")
def test_the_fake_native_kernel_runs_no_code_of_the_patches():
    from vllm_overlay_patches.fakes import recurrence, xpu
    from vllm_overlay_patches.gdn.xpu_drafts.reproduction import RAGGED_DRAFTS, play

    homes = {
        getattr(each, "__module__", None) or getattr(each, "__name__", "")
        for module in (xpu, recurrence)
        for each in vars(module).values()
    }
    assert not [home for home in homes if home.startswith("vllm_overlay_patches.gdn")]
    play(RAGGED_DRAFTS)
    in_torch = importlib.import_module("vllm_overlay_patches.gdn.in_torch")
    in_torch._gates = lambda *given, right=in_torch._gates: [each * 0.9 for each in right(*given)]
    with pytest.raises(Fault, match="outputs differ"):
        play(RAGGED_DRAFTS)
