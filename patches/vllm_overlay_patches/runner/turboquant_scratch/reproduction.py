"""Locks the workspace as after warm-up, and has TurboQuant's real layer decode."""

import importlib
from unittest import mock

import torch
from vllm.config import set_current_vllm_config

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.fakes import HOST_MEMORY, require
from vllm_overlay_patches.fakes.engine import engine_config
from vllm_overlay_patches.fakes.worker import Inert

_MODULE, _SIZE = "vllm.v1.attention.backends.turboquant_attn", 64


def _decode(warmed_up: int, served: int) -> None:
    require(
        locate(_MODULE) and "_reserve_workspace" not in source_of(_MODULE), "TurboQuant that reserves nothing"
    )
    module, workspace = map(importlib.import_module, (_MODULE, "vllm.v1.worker.workspace"))
    vars(module).update(triton_turboquant_decode_attention=Inert(), get_flash_attn_version=lambda **_: 2)
    workspace.init_workspace_manager(torch.device("cpu"))
    with set_current_vllm_config(engine_config()):
        layer = module.TurboQuantAttentionImpl(1, _SIZE, 1.0, 1, kv_cache_dtype="turboquant_4bit_nc")

    def step(batch: int) -> None:
        layer._decode_attention(torch.zeros(batch, 1, _SIZE), torch.zeros(1, 16, 1, 8), Inert(), None, None)

    with mock.patch.object(torch.accelerator, "empty_cache"):
        step(warmed_up)
    workspace.lock_workspace()
    with Fault.on(AssertionError, saying="the workspace is locked"):
        step(served)


CASES = Cases(HOST_MEMORY, lambda: _decode(4, 4))
CASES.add("warm-up has decoded a smaller batch", _decode, 1, 4)
