"""A prefix cache hit on a Mamba2 hybrid whose kernel has chunks of 32 tokens."""

from functools import partial
from typing import Any, get_args

from vllm.config import cache

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import FAKE_GPU, require
from vllm_overlay_patches.fakes.fake_gpu.engine import Engine, text


def _a_hit(kind: str, block_size: int | None) -> None:
    require("all" in get_args(getattr(cache, "MambaCacheMode", None)), 'cache mode "all"')
    options: dict[str, Any] = {
        "enable_prefix_caching": True,
        "mamba_cache_mode": "all",
        "mamba_block_size": block_size,
    }
    engine = Engine(kind, enforce_eager=True, **options)
    with Fault.on(ValueError):
        engine.add(text(49), tokens=1)
        engine.finish()
        engine.require_right(engine.add(text(50), tokens=1))


CASES = Cases(FAKE_GPU, control=partial(_a_hit, "mamba2", 32))
CASES.add("blocks of a chunk and a half", _a_hit, "mamba2", 48)
CASES.add("a model without attention, with its default blocks", _a_hit, "pure mamba2", None, fails_on="-0.30")
