"""The vision kernels that have a torch twin: the switch to it after a real crash, and that the two agree."""

import contextlib
import copy
import logging
import os
import resource

import pytest

from tests.support.packages import write_modules

pytestmark = [pytest.mark.with_pretend_cuda, pytest.mark.releases("0.20-")]
TOLERANCE = {"float32": 1e-4, "float16": 8e-3}
ALWAYS_CRASHES = """
import ctypes, socket, sys
connection = socket.socket(fileno=int(sys.argv[1]))
sys.path.insert(0, {folder!r})
import generator
generator.send(connection, "ready")
generator.receive(connection)
ctypes.string_at(0)
"""


def position_inputs(dtype="float32", grid=(2, 6, 10)):
    import torch

    weight = torch.randn(12 * 12, 40, generator=torch.Generator().manual_seed(0)).to(getattr(torch, dtype))
    return weight, *grid, 12, 2, weight.dtype


def rotary_inputs(dtype="float32"):
    import torch

    torch.manual_seed(0)
    torch.cuda.device = lambda _: contextlib.nullcontext()
    angles = torch.rand(19, 36) * 6
    return [
        each.to(getattr(torch, dtype)) for each in (torch.randn(2, 19, 3, 72), angles.cos(), angles.sin())
    ]


def rotary_layer(compiled_encoder=False, **options):
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.layers.rotary_embedding.common import ApplyRotaryEmb

    from vllm_overlay_patches.fakes.worker import llama_config

    llama_config().compilation_config.compile_mm_encoder = compiled_encoder
    with set_current_vllm_config(llama_config()):
        return ApplyRotaryEmb(enforce_enable=True, **options)


def make_llvm_crash(folder):
    """Triton really compiles for a pretend device, and its code generator segfaults on every kernel."""
    import triton

    from vllm_overlay_patches.fakes import kernels
    from vllm_overlay_patches.fakes.worker import Inert
    from vllm_overlay_patches.startup.triton_crash import generator

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    write_modules(folder, crashes=ALWAYS_CRASHES.format(folder=os.path.dirname(generator.__file__)))
    generator.__file__ = str(folder / "crashes.py")
    triton.runtime.driver.set_active(
        Inert(get_current_target=lambda: kernels.ADA, get_current_device=lambda: 0)
    )
    warnings = []
    logging.getLogger("vllm_overlay").addFilter(lambda record: warnings.append(record.getMessage()))
    return warnings


def test_the_position_embedding_carries_on_after_a_crash(tmp_path):
    from vllm.model_executor.models import qwen3_vl

    warnings = make_llvm_crash(tmp_path)
    for inputs in (position_inputs(), position_inputs(grid=(1, 16, 16))):
        assert qwen3_vl.triton_pos_embed_interpolate(*inputs).equal(
            qwen3_vl.pos_embed_interpolate_native(*inputs)
        )
    (warning,) = warnings
    assert "torch version" in warning and "_bilinear_pos_embed_kernel" in warning and "SIGSEGV" in warning


def test_the_rotary_embedding_carries_on_after_a_crash(tmp_path):
    warnings = make_llvm_crash(tmp_path)
    inputs = rotary_inputs()
    for layer in (rotary_layer(), copy.deepcopy(rotary_layer(is_neox_style=False))):
        assert layer(*inputs).equal(layer.forward_native(*inputs))
    (warning,) = warnings
    assert "torch version" in warning and "rotary_kernel" in warning


def test_other_errors_are_not_hidden():
    from vllm.model_executor.models import qwen3_vl

    with pytest.raises(RuntimeError, match="active drivers"):
        qwen3_vl.triton_pos_embed_interpolate(*position_inputs())


def test_a_layer_that_will_be_traced_is_left_alone():
    layer = rotary_layer(compiled_encoder=True)
    assert layer._forward_method == layer.forward_cuda


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_the_twins_agree_with_the_interpreted_kernels(dtype):
    os.environ["TRITON_INTERPRET"] = "1"
    from vllm.model_executor.models import qwen3_vl

    pairs = []
    for grid in ((2, 6, 10), (1, 2, 2), (1, 16, 4)):
        inputs = position_inputs(dtype, grid)
        pairs.append(
            (qwen3_vl.triton_pos_embed_interpolate(*inputs), qwen3_vl.pos_embed_interpolate_native(*inputs))
        )
    for neox in (True, False):
        layer, inputs = rotary_layer(is_neox_style=neox), rotary_inputs(dtype)
        pairs.append((layer.forward_cuda(*inputs), layer.forward_native(*inputs)))
    for kernel, twin in pairs:
        assert kernel.shape == twin.shape and kernel.dtype == twin.dtype
        assert (kernel - twin).abs().max() < TOLERANCE[dtype]
