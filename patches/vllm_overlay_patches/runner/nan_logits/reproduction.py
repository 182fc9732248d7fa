"""Turns the KV cache to NaN under running requests, and gives the model a token whose embedding is NaN."""

import math

import torch

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import Engine, text

_BAD_TOKEN = 260


def _nan_in_the_kv_cache(value: float = math.nan) -> None:
    engine = Engine("llama", enable_prefix_caching=True)
    running = engine.add(text(18), tokens=4)
    engine.step(2)
    with torch.inference_mode():
        engine.runner.kv_caches[0].add_(value)
    engine.finish()
    engine.require_right(running, engine.add(running.prompt, tokens=1))


def _nan_every_time() -> None:
    engine = Engine("llama")
    engine.runner.get_model().model.embed_tokens.weight.data[_BAD_TOKEN] = math.nan
    healthy, doomed = engine.add(text(5), tokens=3), engine.add([*text(4), _BAD_TOKEN], tokens=3)
    engine.require_right(healthy)
    if doomed.tokens or doomed.output.outputs[0].finish_reason != "error":
        raise Fault(f"a request whose logits are NaN is answered with the tokens {doomed.tokens}")


CASES = Cases(FAKE_GPU, control=lambda: _nan_in_the_kv_cache(0.0))
CASES.add(
    "NaN in the KV cache, under a request and in the prefix cache", _nan_in_the_kv_cache, fails_on="0.18-"
)
CASES.add("a request whose logits are always NaN, beside a healthy one", _nan_every_time, fails_on="0.18-")
