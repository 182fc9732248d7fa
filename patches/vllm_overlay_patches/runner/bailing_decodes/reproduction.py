"""A prompt arrives while another request decodes."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import Engine, text


def _a_decode(beside_a_prefill: bool) -> None:
    engine = Engine("linear attention", enforce_eager=True)
    decoding = engine.add(text(3), tokens=2)
    engine.step()
    if beside_a_prefill:
        engine.add(text(4, seed=1), tokens=1)
    engine.require_right(decoding)


CASES = Cases(FAKE_GPU, control=partial(_a_decode, beside_a_prefill=False))
CASES.add("a decode in one batch with a prefill", _a_decode, beside_a_prefill=True)
