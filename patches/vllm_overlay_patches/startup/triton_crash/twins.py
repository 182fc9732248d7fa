"""Falls back on vLLM's own torch version of a vision kernel that cannot be compiled."""

from typing import Any

from vllm_overlay import Function, Target, warn_once
from vllm_overlay_patches.compat.probes import startup as probes
from vllm_overlay_patches.startup.triton_crash.errors import CompilerCrash

_given_up: set[str] = set()  # a fact about this process's compiler, whichever engine met it


def fall_back_for_position_embedding(target: Target) -> None:
    kernel, twin = "triton_pos_embed_interpolate", "pos_embed_interpolate_native"
    probes.interpolates_with_triton.require(target)

    def or_twin(stock: Function) -> Function:
        return lambda *args, **kwargs: _run("position embedding", stock, target.get(twin), *args, **kwargs)

    target.wrap(kernel, or_twin)


def fall_back_for_rotary_embedding(target: Target) -> None:
    """Changes single layers as they are built, and leaves alone those that torch.compile will trace."""
    target.find("ApplyRotaryEmb.forward_native")
    target.after("ApplyRotaryEmb.dispatch_forward", _or_twin, watch=False)


def _or_twin(chosen: Function, layer: object) -> Function:
    uses_triton = getattr(chosen, "__name__", None) in ("forward_cuda", "forward_hip")
    return _RotaryOrTwin(chosen) if uses_triton and _in_an_eager_encoder(layer) else chosen


class _RotaryOrTwin:
    """Unlike a closure, this follows its layer through `copy.deepcopy`."""

    def __init__(self, forward: Any) -> None:
        self._forward = forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _run("rotary embedding", self._forward, self._forward.__self__.forward_native, *args, **kwargs)


def _in_an_eager_encoder(layer: object) -> bool:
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
