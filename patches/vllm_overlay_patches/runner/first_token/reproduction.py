"""Lets other requests use every block, and then sends a prompt of one token."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import DRAFT, Engine, text


def _a_prompt_after_others(kind: str, length: int = 1) -> None:
    engine = Engine(kind, enforce_eager=True, num_gpu_blocks_override=3, max_model_len=16)
    for seed in range(2):
        engine.add(text(5, seed), tokens=1)
        engine.finish()
    engine.require_right(engine.add(text(length, seed=2), tokens=3))


def _a_prompt_beside_speculation() -> None:
    engine = Engine("mamba2", drafter="ngram", enforce_eager=True, async_scheduling=False)
    engine.add([DRAFT] * 4, tokens=5, only=DRAFT)
    engine.step()
    engine.require_right(engine.add(text(1), tokens=2))


CASES = Cases(FAKE_GPU, control=partial(_a_prompt_after_others, "linear attention", 2))
CASES.add(
    "a one-token prompt for a Gated DeltaNet",
    _a_prompt_after_others,
    "gdn",
    fails_on="-0.30",
    control=partial(_a_prompt_after_others, "gdn", 2),
)
CASES.add("the same for linear attention", _a_prompt_after_others, "linear attention")
CASES.add("the same for Mamba2, padded with drafts", _a_prompt_beside_speculation, fails_on="0.25-")
