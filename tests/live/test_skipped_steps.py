"""A hybrid's request that the V1 runner leaves out of a step, just after it has accepted drafts."""

import os

import pytest

from tests.live.recovery.in_process import core_of, start

pytestmark = [pytest.mark.with_cpu_shim, pytest.mark.releases("0.26")]


def error_after_a_skipped_step(folder, **options):
    """Only one token is allowed, so every n-gram draft is accepted. The logprobs are the model's own."""
    from vllm import SamplingParams

    drafts = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_min": 1, "prompt_lookup_max": 2}
    llm = start(
        folder, "V1", dtype="bfloat16", language_model_only=True, speculative_config=drafts, **options
    )
    engine, scheduler = llm.llm_engine, core_of(llm).scheduler
    params = SamplingParams(temperature=0, max_tokens=7, allowed_token_ids=[300], logprobs=0)
    budget = scheduler.max_num_scheduled_tokens

    def logprobs(name, skipped_step):
        engine.add_request(name, {"prompt_token_ids": [41, 42, 300, 300, 300, 300]}, params)
        for step in range(20):
            scheduler.max_num_scheduled_tokens = 0 if step == skipped_step else budget
            if finished := [each for each in engine.step() if each.finished]:
                assert step < 6, "no draft was accepted"
                return [each[300].logprob for each in finished[0].outputs[0].logprobs]

    return max(abs(calm - got) for calm, got in zip(logprobs("a", None), logprobs("b", 2), strict=True))


@pytest.mark.parametrize("is_caching", [False, True])
def test_it_resumes_from_its_last_accepted_token(hybrid_folder, is_caching):
    assert error_after_a_skipped_step(hybrid_folder, enable_prefix_caching=is_caching) == 0


def test_without_the_patch_it_resumes_from_an_earlier_one(hybrid_folder):
    from vllm_overlay import runtime

    os.environ["VLLM_OVERLAY_DISABLE"] = "gdn-draftless-state"
    runtime.load_as_plugin()
    assert error_after_a_skipped_step(hybrid_folder, enable_prefix_caching=False) > 0.005
