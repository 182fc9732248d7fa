"""Adds callbacks to the custom op that runs a GDN layer on an XPU. torch.compile does not trace into it."""

import functools
import warnings
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from vllm_overlay import Function, Proceed, Target
from vllm_overlay_patches.gdn import xpu_batches
from vllm_overlay_patches.hook_points.model_step import XPU_GDN

_OP = "gdn_attention_core_xpu"
(_BODY,) = XPU_GDN.paths

_libraries: dict[ModuleType, object] = {}


def join(target: Target, callback: Function) -> None:
    """The op keeps the function that it was registered with, so it is made to look the function up."""
    XPU_GDN.around(target, callback)
    module = target.module
    if module not in _libraries:
        library = torch.library.Library("vllm", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns of any override
            body = functools.partial(_call_current_body, module)
            library.impl(_OP, body, target.get("current_platform.dispatch_key"), allow_override=True)
        _libraries[module] = library  # the override lasts as long as this does


def _call_current_body(module: ModuleType, *args: Any, **kwargs: Any) -> None:
    getattr(module, _BODY)(*args, **kwargs)


def fall_back(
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

    def native(plain: object, out: Tensor, z: Tensor, qkvz: Tensor, ba: Tensor) -> None:
        with xpu_batches.showing(plain, module, context):
            proceed(core_attn_out=out, z=z, projected_states_qkvz=qkvz, projected_states_ba=ba)

    layer = xpu_batches.describe_layer(module, module.kv_cache, module.gqa_interleaved_layout)
    tensors = (core_attn_out, z, projected_states_qkvz, projected_states_ba)
    xpu_batches.run(module, layer, metadata, context, tensors, native)
