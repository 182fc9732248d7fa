"""A kernel that cannot compile, or is wrong on the device, must leave the step to torch."""

import logging
import os
import sys

import pytest

pytestmark = [pytest.mark.before_vllm, pytest.mark.releases("0.20, newest")]


def on_an_accelerator():
    """Sends CPU tensors to the Triton kernels. Returns the warnings."""
    from vllm_overlay_patches.gdn import fallback

    fallback.has_triton = lambda _: True
    warnings = []
    logging.getLogger("vllm_overlay").addFilter(lambda record: warnings.append(record.getMessage()))
    return warnings


def interpreted(spoil=lambda layer, out: None):
    """Returns the batch of each call to the kernels. The trial's is 3."""
    from vllm_overlay_patches.fakes import interpreter

    interpreter.switch_on()
    from vllm_overlay_patches.gdn import in_triton

    batches, right = [], in_triton.step

    def step(layer, plan, qkvz, ba, out):
        batches.append(len(plan.inputs))
        right(layer, plan, qkvz, ba, out)
        spoil(layer, out)

    in_triton.step = step
    return batches


def steps_are_right():
    from tests.support.gdn import Step, largest_differences

    return all(max(largest_differences(Step(lengths, 3))) < 1e-5 for lengths in ([3, 1], [2]))


def test_a_sound_kernel_is_tried_once_and_draws_no_random_numbers():
    import torch

    from tests.support.gdn import Step

    warnings, batches = on_an_accelerator(), interpreted()
    step, generator = Step([3], 3), torch.get_rng_state()
    step.run()
    assert torch.get_rng_state().equal(generator)
    assert steps_are_right() and batches == [3, 1, 2, 1] and not warnings


@pytest.mark.parametrize("factor", [1.001, float("nan")])
@pytest.mark.parametrize("part", ["output", "convolution cache", "recurrent cache"])
def test_a_wrong_kernel_never_sees_a_request(part, factor):
    def spoil(layer, out):
        {"output": out, "convolution cache": layer.conv_state, "recurrent cache": layer.recurrent_state}[
            part
        ].mul_(factor)

    warnings, batches = on_an_accelerator(), interpreted(spoil)
    assert steps_are_right() and batches == [3]
    assert len(warnings) == 1 and f"its {part} differs" in warnings[0]


def test_without_triton_torch_does_the_step():
    sys.modules["triton"] = None
    warnings = on_an_accelerator()
    assert steps_are_right() and len(warnings) == 1 and "ModuleNotFoundError" in warnings[0]


def test_the_switch_keeps_the_kernels_from_running_at_all():
    os.environ["VLLM_OVERLAY_GDN_KERNELS"] = "off"
    warnings, batches = on_an_accelerator(), interpreted()
    assert steps_are_right() and not batches and not warnings


def test_the_trial_waits_until_no_graph_is_being_captured():
    import torch

    on_an_accelerator()
    batches = interpreted()
    torch.cpu.is_current_stream_capturing = lambda: True
    assert steps_are_right() and not batches
    del torch.cpu.is_current_stream_capturing
    assert steps_are_right() and batches == [3, 2, 1]


@pytest.mark.parametrize(("state", "interleaved"), [("float32", False), ("bfloat16", True)])
def test_the_kernels_compile_for_a_gpu_once_for_all_batches(state, interleaved):
    import torch
    import triton

    from tests.support.gdn import QWEN_9B, Step
    from vllm_overlay_patches.fakes import kernels
    from vllm_overlay_patches.fakes.worker import Inert
    from vllm_overlay_patches.gdn import in_triton

    kernels.use_an_empty_cache()
    triton.runtime.driver.set_active(
        Inert(get_current_target=lambda: kernels.ADA, get_current_device=lambda: 0)
    )
    binaries, run = [], triton.JITFunction.run
    triton.JITFunction.run = lambda *given, **named: binaries.append(run(*given, **named | {"warmup": True}))
    types = {"dtype": torch.bfloat16, "state_dtype": getattr(torch, state)}
    for lengths in ([3], [1, 2], [3] * 16):
        step = Step(lengths, 3, **QWEN_9B, **types, interleaved=interleaved, bias=interleaved)
        in_triton.step(step.layer, step.plan(), step.qkvz, step.ba, step.out)
    assert len(binaries) == 6 and len({each.asm["cubin"] for each in binaries}) == len(set(binaries)) == 2
