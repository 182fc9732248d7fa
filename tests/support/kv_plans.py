"""Starts the same hybrid model on stock vLLM and under the overlay, in one process."""

import importlib
import os
import random

from tests.support import RELEASE
from vllm_overlay import runtime
from vllm_overlay.versions import among

SETTINGS = {
    "stock": {"VLLM_OVERLAY": "0", "VLLM_OVERLAY_ENABLE": ""},
    "default": {"VLLM_OVERLAY": "1", "VLLM_OVERLAY_ENABLE": ""},
    "capacity": {"VLLM_OVERLAY": "1", "VLLM_OVERLAY_ENABLE": "kv-capacity"},
}
# Small states keep the caches that tests fill small.
_STATE_HEADS = (16, 32, 48)


def fake(name):
    """Imported late, since only a prepared process may import vLLM."""
    return importlib.import_module(f"vllm_overlay_patches.fakes.{name}")


def start(setting, model, extra=(), **arguments):
    os.environ.update(SETTINGS[setting])
    runtime.load_as_plugin()
    engines = fake("kv_engine")
    return engines.Engine(model, [engines.Extra(*each) for each in extra], **arguments)


def qwen(*shape):
    return fake("kv_models").qwen(*shape)


def outline(engine):
    """Everything of a plan that a worker or the scheduler is given."""
    blocks = [(each.cache_config.block_size, each.cache_config.mamba_block_size) for each in engine.workers]
    return repr([each.cache for each in engine.workers]), blocks, engine.block_sizes()


def assert_usable(engine):
    """vLLM's own views keep blocks apart, and its own cache manager serves right prefix hits."""
    for worker in engine.workers:
        assert fake("kv_views").overwritten_layer(worker) is None
    assert len({each.cache_config.mamba_block_size for each in engine.workers}) == 1
    traffic = fake("kv_traffic").Traffic(engine).run(documents=1)
    assert traffic.steps and not traffic.wrong_hits and not traffic.overlong_hits


def random_hybrid(seed):
    """Arguments for `start`."""
    rng = random.Random(seed)
    layers = rng.choice((4, 8, 12))
    cache_types = ["auto", "auto", "fp8"] + ["int8_per_token_head"] * among(RELEASE, "0.20-")
    arguments = {
        "model": qwen(layers, rng.choice((1, 2, 4)), rng.choice(_STATE_HEADS)),
        "extra": [
            (rng.randint(1, 2), rng.choice((1, 2, 3, 5, 8)), rng.choice((64, 128)), rng.choice((None, 2048)))
            for _ in range(rng.choice((0, 1, 1, 1)))
        ],
        "drafts": rng.choice((0, 2, 4)),
        "kv_cache_dtype": rng.choice(cache_types),
        "enable_prefix_caching": rng.random() < 0.8,
    }
    if arguments["kv_cache_dtype"] != "auto":
        arguments["kv_cache_dtype_skip_layers"] = rng.choice(([], ["3"], ["sliding_window"]))
    else:
        arguments["attention_backend"] = rng.choice(("FLASH_ATTN", "FLASHINFER", "TRITON_ATTN"))
    if rng.random() < 0.2:
        arguments["first_stage_layers"] = rng.randrange(1, layers)
    return arguments
