"""Upstream's seam: the custom op that holds a GDN layer's core on an XPU, opaque to torch.compile."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch

from vllm_overlay import NotFound, Target
from vllm_overlay.target import Function
from vllm_overlay_patches.gdn import xpu_batches

_OP = "gdn_attention_core_xpu"
_BODY = f"_{_OP}_impl"
_PARAMETERS = ("core_attn_out", "z", "projected_states_qkvz", "projected_states_ba", "layer_name")

_libraries: dict[Any, Any] = {}


def passes_drafts_to_the_kernel(target: Target) -> bool:
    if not target.has(_BODY):
        raise NotFound("there is no GDN op for the XPU")
    return "num_accepted_tokens" in inspect.unwrap(target.get(_BODY)).__code__.co_names


def wrap(target: Target, make: Callable[[Function], Function]) -> None:
    """The op keeps the function that it was registered with, so it is made to look the function up."""
    target.wrap(_BODY, make, _PARAMETERS)
    module = target.module
    if module not in _libraries:
        library = torch.library.Library("vllm", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns of any override
            body = functools.partial(_call_current_body, module)
            library.impl(_OP, body, target.get("current_platform.dispatch_key"), allow_override=True)
        _libraries[module] = library  # the override lasts as long as this does


def _call_current_body(module: Any, *args: Any, **kwargs: Any) -> None:
    getattr(module, _BODY)(*args, **kwargs)


def with_fallback(stock_body: Function) -> Function:
    def body(
        core_attn_out: Any, z: Any, projected_states_qkvz: Any, projected_states_ba: Any, layer_name: str
    ) -> None:
        from vllm.forward_context import get_forward_context

        context = get_forward_context()
        module = context.no_compile_layers[layer_name]
        metadata = xpu_batches.metadata_of(module, context)
        tensors = (core_attn_out, z, projected_states_qkvz, projected_states_ba)
        if not xpu_batches.has_drafts(metadata):
            stock_body(*tensors, layer_name)
            return

        def native(plain: Any, *plain_tensors: Any) -> None:
            with xpu_batches.showing(plain, module, context):
                stock_body(*plain_tensors, layer_name)

        layer = xpu_batches.describe_layer(module, module.kv_cache, module.gqa_interleaved_layout)
        xpu_batches.run(module, layer, metadata, context, tensors, native)

    return body
