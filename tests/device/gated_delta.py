"""Each GDN patch against vLLM's own Triton kernels."""

import statistics
import time
from functools import partial

import torch

from tests.device.report import finding
from tests.support.switches import stock
from vllm_overlay import Fault
from vllm_overlay_patches.fakes.gdn import GdnLayer, Row
from vllm_overlay_patches.gdn import fallback, in_triton, xpu_batches
from vllm_overlay_patches.gdn.draftless_state.reproduction import CASES as DRAFTLESS
from vllm_overlay_patches.gdn.gate_order.reproduction import CASES as GATE_ORDER

_QWEN_9B = {"key_heads": 16, "key_size": 128, "value_size": 128, "slot_count": 128}
_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 3e-2}
"""As a share of the largest value."""
_ROUNDS = 50


def check_fallback(device):
    sizes, batches = ({"value_size": 16}, [2]) if device == "cpu" else (_QWEN_9B, [1, 32])
    types = [torch.float32] if device == "cpu" else list(_TOLERANCE)  # the interpreter has no bf16
    ways = {"torch": partial(fallback.step, plain=True), "its kernels": in_triton.step}
    return [
        finding(
            f"GDN fallback in {way}: {dtype}, batch {batch}",
            _fallback,
            step,
            GdnLayer(dtype=dtype, **sizes),
            batch,
        )
        for way, step in ways.items()
        for dtype in types
        for batch in batches
    ]


def check(device):
    return [
        *check_fallback(device),
        *(finding(f"gdn-gate-order: {case.name}", _is_fixed, case) for case in GATE_ORDER),
        *(finding(f"gdn-draftless-state: {case.name}", _is_fixed, case) for case in DRAFTLESS),
    ]


def _is_fixed(case):
    case.run()
    try:
        with stock():
            case.run()
    except Fault as fault:
        return True, f"right; on stock {fault}"
    return True, "right, on stock too"


def _fallback(step, gdn, batch):
    rows = [Row(row, 3, context=9, drafts=2, accepted=1 + row % 3) for row in range(batch)]
    qkvz, ba = gdn.random_projections(3 * batch)
    layer = xpu_batches.describe_layer(gdn.module, [each.clone() for each in gdn.caches], interleaved=False)
    expected = gdn.triton_core(rows, qkvz, ba)
    out = torch.zeros_like(expected)
    with gdn.step(rows) as metadata:
        ours = partial(step, layer, xpu_batches.plan_for(metadata, 4), qkvz, ba, out)
        ours()
        results = zip((out, layer.conv_state, layer.recurrent_state), (expected, *gdn.caches), strict=True)
        error = max(
            float((got - wanted).abs().max().nan_to_num(torch.inf) / wanted.abs().max())
            for got, wanted in results
        )
        evidence = f"outputs and caches within {error:.1e}"
        if gdn.device.type != "cpu":
            steps = [ours, partial(gdn.module._forward_core, *gdn.core_arguments(qkvz, ba))]
            evidence += f"; eager {_times(gdn.device, steps)}"
            if gdn.device.type == "cuda":
                evidence += f"; in a CUDA graph {_times(gdn.device, list(map(_captured, steps)))}"
    return error < _TOLERANCE[gdn.dtype], evidence


def _captured(step):
    """Capturing fails if the step waits for the device."""
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def _times(device, steps):
    taken = [[] for _ in steps]
    for _ in range(_ROUNDS):
        for step, times in zip(steps, taken, strict=True):
            began = time.perf_counter()
            step()
            torch.get_device_module(device).synchronize()
            times.append(time.perf_counter() - began)
    ours, theirs = map(statistics.median, taken)
    return f"{ours * 1e3:.2f} ms, {ours / theirs:.1f} times vLLM's {theirs * 1e3:.2f}"
