import importlib
import math
import os

import pytest

from vllm_overlay import attached, runtime
from vllm_overlay_patches.common import counters

pytestmark = pytest.mark.with_fake_gpu
BAD_TOKEN = 260


def start(*arguments, **options):
    os.environ["VLLM_OVERLAY_DISABLE"] = "engine-recovery"  # which replays a request before its error is sent
    runtime.load_as_plugin()
    engines = importlib.import_module("vllm_overlay_patches.fakes.fake_gpu.engine")
    return engines.Engine(*arguments, **options), engines


def embedding_of(engine):
    model = engine.runner.get_model()
    return getattr(model, "language_model", model).model.embed_tokens.weight.data


def counted(engine):
    """The events stay with the scheduler, since no step takes them away."""
    events = attached(engine.core.scheduler, counters.Unsent).events = _Kept()
    return events.kept


class _Kept:
    def __init__(self):
        self.kept = []
        self.append = self.kept.append

    def __len__(self):
        return 0


@pytest.mark.releases("0.26")
@pytest.mark.parametrize("runner", ["V1", "V2"])
def test_beside_drafts_only_the_request_with_nan_is_recomputed_once_and_ends(runner):
    engine, engines = start("gdn", runner, "mtp", enforce_eager=True)
    embedding_of(engine)[BAD_TOKEN] = math.nan
    events = counted(engine)
    healthy = engine.add(engines.text(2), tokens=4)
    doomed = engine.add(engines.text(2, seed=1), tokens=4, only=BAD_TOKEN)
    assert engine.error_of(healthy) < engines.TOLERANCE
    ending = doomed.output.outputs[0]
    assert doomed.tokens == [BAD_TOKEN] and ending.finish_reason == "error" and "NaN" in ending.stop_reason
    assert events == [("nan-logits", "nan"), ("nan-logits", "refused")]


@pytest.mark.releases("0.19, newest")
def test_prompt_logprobs_that_were_dropped_with_the_first_token_are_computed_again():
    engine, engines = start("llama", enforce_eager=True, async_scheduling=False)
    weights, events = embedding_of(engine), counted(engine)
    sound = weights.clone()
    weights.fill_(math.nan)
    reply = engine.add(engines.text(5), tokens=2, prompt_logprobs=0)
    engine.step()
    weights.copy_(sound)
    assert engine.error_of(reply) < engines.TOLERANCE
    assert len(reply.output.prompt_logprobs) == 5 and events == [("nan-logits", "nan")]


@pytest.mark.releases("0.19, newest")
def test_logits_that_the_model_masks_are_no_fault():
    engine, engines = start("llama", enforce_eager=True)
    events = counted(engine)

    def mask(_module, _inputs, logits):
        logits[:, 100:] = -math.inf

    engine.runner.get_model().logits_processor.register_forward_hook(mask)
    reply = engine.add(engines.text(3), tokens=2)
    engine.finish()
    assert len(reply.tokens) == 2 and max(reply.tokens) < 100 and events == []


@pytest.mark.releases("0.26")
def test_an_embedding_with_nan_is_never_returned():
    engine, engines = start("embedding", "V1", enforce_eager=True)
    embedding_of(engine)[BAD_TOKEN] = math.nan
    assert engine.embed_tokens([*engines.text(2), BAD_TOKEN]).numel() == 0
    assert engine.embed_tokens(engines.text(3)).isfinite().all()
