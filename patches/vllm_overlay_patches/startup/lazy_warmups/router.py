"""vLLM 0.26 compiles its low-latency router GEMM for every model. Most have no router that uses it."""

import inspect
import sys
from contextvars import ContextVar
from typing import Any

from vllm_overlay import NotFound, NotNeeded, Target
from vllm_overlay.target import Function

_WARMUP = "_warmup_ll_bf16_router_gemm"
_CALLS_THE_GEMM_DIRECTLY = "vllm.models.inkling.nvidia.moe"

_worker: ContextVar[Any] = ContextVar("worker", default=None)


def gate_router_warmup(target: Target) -> None:
    if not target.has(_WARMUP):
        raise NotFound(f"there is no {_WARMUP}")
    if inspect.signature(target.get(_WARMUP)).parameters:
        raise NotNeeded("no router GEMM is warmed up regardless of the model")

    def noting_the_worker(stock_warmup: Function) -> Function:
        def kernel_warmup(worker: Any, *args: Any, **kwargs: Any) -> Any:
            noted = _worker.set(worker)
            try:
                return stock_warmup(worker, *args, **kwargs)
            finally:
                _worker.reset(noted)

        return kernel_warmup

    def only_if_used(stock_warmup: Function) -> Function:
        def warm_up_router_gemm() -> None:
            # Pipeline stages may differ here, which is safe: this warmup has no collective.
            if _worker.get() is None or _has_such_a_router(_worker.get()):
                stock_warmup()

        return warm_up_router_gemm

    target.wrap("kernel_warmup", noting_the_worker, ["worker"])
    target.wrap(_WARMUP, only_if_used)


def _has_such_a_router(worker: Any) -> bool:
    drafter = worker.get_draft_model() if hasattr(worker, "get_draft_model") else None
    models: list[Any] = [model for model in (worker.get_model(), drafter) if hasattr(model, "modules")]
    return _CALLS_THE_GEMM_DIRECTLY in sys.modules or any(
        getattr(layer, "allow_ll_bf16_gemm", False) for model in models for layer in model.modules()
    )
