"""Prefill chunks that have a decode's length, on vLLM's real runners with CUDA graphs."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import Engine, text


def _a_prompt_of(length: int, kind: str = "mamba2", runner: str = "V1", drafter: str = "") -> None:
    engine = Engine(kind, runner, drafter, max_num_batched_tokens=16)
    engine.require_right(engine.add(text(length), tokens=2))


def _a_decode_padded_with_a_vacated_row() -> None:
    engine = Engine(
        "mamba2", "V1", compilation_config={"cudagraph_capture_sizes": [3], "custom_ops": ["none"]}
    )
    staying = engine.add(text(4), tokens=2)
    engine.add(text(4, seed=1), tokens=1)
    engine.require_right(staying)


CASES = Cases(FAKE_GPU, control=partial(_a_prompt_of, 4, runner=""))
CASES.add(
    "a prompt of three tokens, with two drafts a step",
    _a_prompt_of,
    3,
    "gdn",
    drafter="ngram",
    fails_on="0.18-0.33",
)
CASES.add("a prompt of one token", _a_prompt_of, 1)
CASES.add("the same on the V2 runner", _a_prompt_of, 1, runner="V2", fails_on="0.25-0.27")
CASES.add("a last prefill chunk of one token", _a_prompt_of, 17, fails_on="0.19-0.21")
CASES.add("a padding row that a prefill has left", _a_decode_padded_with_a_vacated_row, fails_on="0.19-0.21")
