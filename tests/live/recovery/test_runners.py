"""Replay on vLLM's real model runners, where a slip gives fluent, wrong text and no error."""

import os

import pytest

from tests.live.recovery.in_process import RUNNERS, start
from tests.support import RELEASE
from vllm_overlay.versions import among

pytestmark = [pytest.mark.with_cpu_shim, pytest.mark.mainly_on("0.26")]

LINES = int(os.environ.get("OVERLAY_TEST_LINES", "0"))
"""How many lines each test also raises at. The V2 runner's interpreted kernels make each take seconds."""
on_each_runner = pytest.mark.parametrize("runner", RUNNERS)
with_and_without_overlap = pytest.mark.parametrize("async_scheduling", [False, True], ids=["sync", "async"])


def disturb(llm, requests, steps=(2, 5), lines=LINES, **options):
    from tests.live.recovery.replayed import Trial

    trial = Trial(llm, requests, **options)
    trial.with_faults_in_steps(*steps)
    if lines:
        assert trial.with_faults_at_lines(lines) >= lines // 2
    return trial.calm


def tokens(answer):
    return answer.outputs[0].token_ids


@on_each_runner
@with_and_without_overlap
def test_sampling_grammars_adapters_and_turns(tiny_models, runner, async_scheduling):
    from tests.live.recovery.replayed import sampling_requests, text_requests

    # vLLM's CPU code gives the last slot's adapter to requests that have none, and fails on prompt logprobs.
    options = {"enable_lora": True, "max_loras": 2, "max_lora_rank": 8, "scheduling_policy": "priority"}
    llm = start(tiny_models / "llama", runner, async_scheduling=async_scheduling, **options)
    calm = disturb(
        llm, text_requests(prompt_logprobs=None) | sampling_requests(tiny_models / "adapter"), turns=True
    )
    assert tokens(calm["adapted"]) != tokens(calm["cached"])
    # An early V2 runner holds the stop token back for one token more than `min_tokens`.
    assert len(tokens(calm["at least four"])) in (5, 6) and calm["stop string"].outputs[0].text == "abc"
    assert len(set(tokens(calm["penalised"]))) < 5


def drafters():
    yield from [("V1", "ngram", False), ("V1", "draft_model", False), ("V1", "eagle", True)]
    yield from [("V1", "eagle3", True), ("V2", "eagle", False), ("V2", "eagle3", True)]
    if among(RELEASE, "0.35-"):
        yield from [("V2", "ngram", True), ("V2", "draft_model", True)]


@pytest.mark.parametrize(
    "runner, method, async_scheduling", [each for each in drafters() if each[0] in RUNNERS]
)
def test_drafts(tiny_models, runner, method, async_scheduling):
    from tests.live.recovery.replayed import text_requests

    drafter = {
        "ngram": {"prompt_lookup_min": 1, "prompt_lookup_max": 2},
        "draft_model": {"model": str(tiny_models / "llama")},
    }.get(method, {"model": str(tiny_models / method)})
    drafts = {"method": method, "num_speculative_tokens": 2, **drafter}
    options = {
        "speculative_config": drafts,
        "async_scheduling": async_scheduling,
        "max_num_batched_tokens": 96,
    }
    llm = start(tiny_models / "llama", runner, **options)
    disturb(llm, text_requests(), steps=(2, 4), turns=True)
    assert any(each.value for each in llm.get_metrics() if each.name == "vllm:spec_decode_num_drafts")


@on_each_runner
def test_images(tiny_models, runner):
    from tests.live.recovery.replayed import image_requests

    options = {
        "limit_mm_per_prompt": {"image": 2, "video": 0},
        "max_num_batched_tokens": 48,
        "async_scheduling": True,
    }
    calm = disturb(start(tiny_models / "seer", runner, **options), image_requests(), lines=LINES or 2)
    assert calm["red"].outputs[0].cumulative_logprob != calm["blue"].outputs[0].cumulative_logprob


@on_each_runner
@with_and_without_overlap
def test_pooling(tiny_models, runner, async_scheduling):
    from tests.live.recovery.replayed import pooling_requests

    options = {"runner": "pooling", "convert": "embed", "max_num_batched_tokens": 64}
    llm = start(tiny_models / "llama", runner, async_scheduling=async_scheduling, **options)
    disturb(llm, pooling_requests(), steps=(1, 6))


@pytest.mark.releases("0.26-")
@on_each_runner
@with_and_without_overlap
def test_a_hybrid_with_mtp(tiny_models, runner, async_scheduling):
    from tests.live.recovery.replayed import text_requests

    options = {
        "dtype": "bfloat16",
        "language_model_only": True,
        "async_scheduling": async_scheduling,
        "speculative_config": {"method": "mtp", "num_speculative_tokens": 1},
    }
    llm = start(tiny_models / "hybrid", runner, **options)
    disturb(llm, text_requests(length=4), steps=(3, 6), tolerance=0.05)


@pytest.mark.releases("-0.25")
@with_and_without_overlap
def test_a_hybrid_without_drafts(tiny_models, async_scheduling):
    """On a CPU, these releases cannot run MTP, and 0.20 and earlier cannot run a Gated DeltaNet."""
    from tests.live.recovery.replayed import text_requests

    options, tolerance = {"dtype": "bfloat16", "language_model_only": True}, 0.05
    if among(RELEASE, "-0.20"):
        options, tolerance = {"mamba_cache_mode": "align"}, 1e-3
    llm = start(tiny_models / "hybrid", "V1", async_scheduling=async_scheduling, **options)
    disturb(llm, text_requests(length=2), steps=(3, 6), tolerance=tolerance)


@pytest.mark.releases("-0.26")
def test_the_trial_sees_a_v1_runner_that_is_not_told_of_the_output(tiny_models):
    from tests.live.recovery.replayed import text_requests
    from vllm_overlay_patches.engine.recovery import rows

    rows.mark = lambda *_: None
    with pytest.raises(AssertionError, match=r"\('(long|cached|penalised|grammar)'"):
        disturb(start(tiny_models / "llama", "V1"), text_requests(prompt_logprobs=None), steps=[3])
