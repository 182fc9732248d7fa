"""vLLM 0.26 compiles its low-latency router GEMM for every model. Most have no router that uses it."""

import sys
from contextvars import ContextVar
from typing import Any

from vllm_overlay import Proceed, Target, noting
from vllm_overlay_patches.compat.probes import startup as probes

_WARMUP = "_warmup_ll_bf16_router_gemm"
_CALLS_THE_GEMM_DIRECTLY = "vllm.models.inkling.nvidia.moe"

_worker: ContextVar[Any] = ContextVar("worker", default=None)


def gate_router_warmup(target: Target) -> None:
    probes.warms_the_router_for_every_model.require(target)
    target.around("kernel_warmup", lambda proceed, worker: noting(_worker, worker, proceed))
    target.around(_WARMUP, _only_if_used)


def _only_if_used(proceed: Proceed[None]) -> None:
    # Pipeline stages may differ here, which is safe: this warmup has no collective.
    if _worker.get() is None or _has_such_a_router(_worker.get()):
        proceed()


def _has_such_a_router(worker: Any) -> bool:
    drafter = worker.get_draft_model() if hasattr(worker, "get_draft_model") else None
    models: list[Any] = [model for model in (worker.get_model(), drafter) if hasattr(model, "modules")]
    return _CALLS_THE_GEMM_DIRECTLY in sys.modules or any(
        getattr(layer, "allow_ll_bf16_gemm", False) for model in models for layer in model.modules()
    )
