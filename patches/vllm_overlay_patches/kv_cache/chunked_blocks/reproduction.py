"""A prefix cache hit on a Mamba2 hybrid whose kernel has chunks of 32 tokens."""

from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.stand_ins import FAKE_GPU
from vllm_overlay_patches.stand_ins.fake_gpu.engine import Engine, text


def _a_hit_with_blocks_of(size: int) -> None:
    engine = Engine("mamba2", enable_prefix_caching=True, mamba_block_size=size, enforce_eager=True)
    with Fault.on(ValueError):
        engine.add(text(size + 1), tokens=1)
        engine.finish()
        engine.require_right(engine.add(text(size + 2), tokens=1))


CASES = Cases(FAKE_GPU, control=partial(_a_hit_with_blocks_of, 32))
CASES.add("blocks of a chunk and a half", _a_hit_with_blocks_of, 48)
