"""Serves the tiny Qwen3.5 from KV cache plans that the overlay made, and compares with transformers."""

import json
import random
import re

import pytest

from tests.live import models
from tests.live.server import running
from tests.support.logs import explain

OPTIONS = {
    "dtype": "bfloat16",
    "language_model_only": True,
    "enable_prefix_caching": True,
    "max_model_len": 1024,
}
ANSWER_TOKENS = 6
TOLERANCE = 0.03
"""In nats, between bf16 and fp32. A lost Mamba state costs ten times as much."""


@pytest.fixture(scope="module")
def with_a_drafter(servers, tmp_path_factory):
    servers.stop()
    folder = tmp_path_factory.mktemp("drafter")
    models.in_subprocess(models.write_drafter, folder)
    drafts = {"method": "draft_model", "model": str(folder), "num_speculative_tokens": 2}
    return OPTIONS | {"speculative_config": drafts}


def assert_matches_transformers(server, folder):
    """The prompts span five blocks or more, and share prefixes of several lengths."""
    document = random.Random(0).choices(range(100, 40000), k=1000)
    prompts = [document[:700], document[:900], document[:500] + document[800:], document[:700]]
    answers = [server.complete(prompt, max_tokens=ANSWER_TOKENS, logprobs=0) for prompt in prompts]
    texts = [answer.prompt_token_ids + answer.token_ids for answer in answers]
    scores = json.loads(models.in_subprocess(models.score_with_transformers, folder, texts).splitlines()[-1])
    for answer, expected in zip(answers, scores, strict=True):
        assert answer.logprobs.token_logprobs == pytest.approx(expected[-ANSWER_TOKENS:], abs=TOLERANCE)
    assert server.metric("prefix_cache_hits_total") >= 700
    assert server.listening_addresses() == {"127.0.0.1"}


@pytest.mark.releases("0.26")
def test_a_hybrid_that_stock_refuses_is_served(hybrid_folder, with_a_drafter, tmp_path):
    refusal = pytest.raises(RuntimeError, match="did not start")
    with refusal, running(hybrid_folder, with_a_drafter, False, tmp_path):
        pass
    _, report = explain(next(tmp_path.glob("*.log")).read_bytes())
    [fault] = report["faults"]
    assert (fault["patch"], fault["vllm"], fault["applies"]) == ("kv-page-size", "0.26.0", True)
    assert "page size is not divisible by the maximum" in report["innermost_error"]["text"]
    with running(hybrid_folder, with_a_drafter, True, tmp_path) as server:
        assert server.log().count("planned the KV cache anew") == 1
        assert_matches_transformers(server, hybrid_folder)


@pytest.mark.releases("0.26")
@pytest.mark.in_full_runs
def test_a_draft_model_that_stock_splits_over_groups_is_served(servers, hybrid_folder, tmp_path):
    servers.stop()
    models.in_subprocess(models.write_deep_drafter, tmp_path)
    drafts = {"method": "draft_model", "model": str(tmp_path), "num_speculative_tokens": 2}
    with running(hybrid_folder, OPTIONS | {"speculative_config": drafts}, True, tmp_path) as server:
        assert "the drafter's 5 layers are in 5 groups" in server.log()
        assert_matches_transformers(server, hybrid_folder)
        assert server.metric("spec_decode_num_draft_tokens_total")


@pytest.mark.releases("newest")
@pytest.mark.in_full_runs
def test_a_plan_for_capacity_is_served(hybrid_folder, with_a_drafter, tmp_path):
    switch = {"VLLM_OVERLAY_ENABLE": "kv-capacity"}
    with running(hybrid_folder, with_a_drafter, True, tmp_path, variables=switch) as server:
        assert "planned the KV cache anew, because kv-capacity fits" in server.log()
        assert_matches_transformers(server, hybrid_folder)


@pytest.mark.releases("newest")
@pytest.mark.in_full_runs
def test_a_stage_with_no_attention_gets_the_block_size_of_the_other(servers, tmp_path):
    servers.stop()
    models.in_subprocess(models.write_deep_hybrid, tmp_path)
    # vLLM's default state type, and so the block size, depends on the CPU's instructions.
    options = OPTIONS | {"pipeline_parallel_size": 2, "block_size": 32, "mamba_ssm_cache_dtype": "float32"}
    with running(tmp_path, options, True, tmp_path, variables={"VLLM_PP_LAYER_PARTITION": "3,5"}) as server:
        blocks = dict(re.findall(r"rank (\d) has blocks of (.*) tokens", server.log()))
        assert blocks == {"0": "128 and 128", "1": "128 and 128"}
        assert_matches_transformers(server, tmp_path)
