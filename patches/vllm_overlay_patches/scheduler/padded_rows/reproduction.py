"""A decode node is sent two prompts but for their last tokens, while another request decodes with drafts."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import HYBRID, Arrival, Load, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check_hybrid_load


def _join_a_decode(length: int) -> None:
    decoding = Arrival("decoding", (Text(5, topic=1),), max_tokens=30)
    load = Load(length, is_exact=True)
    loaded = (Arrival(f"loaded {topic}", (Text(length, topic),), load=load) for topic in (2, 3))
    check_hybrid_load(Setup(HYBRID, drafts=3, connector="fail"), decoding, 2, *loaded)


CASES = Cases(SIMULATION, partial(_join_a_decode, 40))
CASES.add("the prompt ends with a Mamba block", _join_a_decode, 48)
