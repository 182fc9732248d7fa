"""Runs a dummy batch of two rows after two requests have ended, as an idle data-parallel rank does."""

from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import Engine, text


def _a_dummy_batch(runner: str, requests: int = 2) -> None:
    engine = Engine("mamba2", runner)
    for number in range(requests):
        engine.add(text(2, seed=number), tokens=1 + number)
    engine.finish()
    engine.step(2)  # in which the runner hears that they have ended
    layer = engine.runner.get_model().model.layers[0].mamba
    before = [state[1:].clone() for state in kv.states_of(layer)]
    engine.runner._dummy_run(2, uniform_decode=True)
    if not all(state[1:].equal(earlier) for state, earlier in zip(kv.states_of(layer), before, strict=True)):
        raise Fault("the dummy batch has changed a Mamba state outside the null block")


CASES = Cases(FAKE_GPU, control=partial(_a_dummy_batch, "", requests=0))
CASES.add("after a request has moved up a row", _a_dummy_batch, "V1", fails_on="0.18-0.26")
CASES.add("after any step of the V2 runner", _a_dummy_batch, "V2", fails_on="0.25-0.26")
