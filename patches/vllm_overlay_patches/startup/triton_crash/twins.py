"""Carries on with vLLM's own torch version of a vision kernel that cannot be compiled."""

from typing import Any

from vllm_overlay import NotFound, NotNeeded, Target, warn_once
from vllm_overlay.target import Function
from vllm_overlay_patches.startup.triton_crash.errors import CompilerCrash

_NO_TWIN = "there is no Triton kernel with a torch twin"

_given_up: set[str] = set()


def fall_back_for_position_embedding(target: Target) -> None:
    kernel, twin = "triton_pos_embed_interpolate", "pos_embed_interpolate_native"
    if not getattr(target.module, "HAS_TRITON", True):
        raise NotNeeded("vLLM runs without Triton here")
    if not (target.has(kernel) and target.has(twin)):
        raise NotFound(_NO_TWIN)

    def or_twin(stock_interpolate: Function) -> Function:
        def interpolate(*args: Any, **kwargs: Any) -> Any:
            return _run("position embedding", stock_interpolate, target.get(twin), *args, **kwargs)

        return interpolate

    target.wrap(kernel, or_twin)


def fall_back_for_rotary_embedding(target: Target) -> None:
    """Edits single layers, as they are built, so as to leave alone those that torch.compile will trace."""
    if not (target.has("ApplyRotaryEmb.dispatch_forward") and target.has("ApplyRotaryEmb.forward_native")):
        raise NotFound(_NO_TWIN)

    def or_twin(stock_dispatch: Function) -> Function:
        def dispatch_forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            chosen = stock_dispatch(self, *args, **kwargs)
            uses_triton = getattr(chosen, "__name__", None) in ("forward_cuda", "forward_hip")
            return _RotaryOrTwin(chosen) if uses_triton and _in_an_eager_encoder(self) else chosen

        return dispatch_forward

    target.wrap("ApplyRotaryEmb.dispatch_forward", or_twin)


class _RotaryOrTwin:
    """Unlike a closure, this follows its layer through `copy.deepcopy`."""

    def __init__(self, forward: Any) -> None:
        self._forward = forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _run("rotary embedding", self._forward, self._forward.__self__.forward_native, *args, **kwargs)


def _in_an_eager_encoder(layer: Any) -> bool:
    from vllm.config import get_cached_compilation_config

    compiled = getattr(get_cached_compilation_config(), "compile_mm_encoder", True)
    return bool(getattr(layer, "_enforce_enable", False)) and not compiled


def _run(what: str, kernel: Function, twin: Function, /, *args: Any, **kwargs: Any) -> Any:
    if what not in _given_up:
        try:
            return kernel(*args, **kwargs)
        except CompilerCrash as crash:
            _given_up.add(what)
            warn_once(f"the vision {what} now uses vLLM's torch version, which is slower. {crash}")
    return twin(*args, **kwargs)
