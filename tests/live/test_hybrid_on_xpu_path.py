"""The tiny Qwen3.5 through vLLM's XPU path: drafting, through the fallback, against not drafting."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.live.configurations import HYBRID
from tests.live.server import running

pytestmark = pytest.mark.releases("0.26")
ON_XPU_PATH = {"CPU_SHIM_PLAYS_XPU": "1", "VLLM_OVERLAY_ENABLE": "gdn-xpu-takeover"}
PROMPTS = [f"{word} " * (3 + 9 * row) for row, word in enumerate(["a", "bee", "can", "dig", "every", "fig"])]
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 3, "prompt_lookup_max": 3}
NEAR_TIE = 0.05
"""In nats. The rest of the model runs in bf16, and rounds differently in another batch."""


def serving(folder, scratch, **options):
    options = {name: value for name, value in (HYBRID | options).items() if value is not None}
    return running(folder, options, True, scratch, variables=ON_XPU_PATH)


@pytest.fixture(scope="module")
def not_drafting(servers, hybrid_folder, tmp_path_factory):
    servers.stop()
    with serving(hybrid_folder, tmp_path_factory.mktemp("plain"), speculative_config=None) as server:
        yield server


def largest_shortfall(server, answer):
    """How far below the server's own choice any of the answer's tokens is."""
    text, wanted, shortfalls = list(answer.prompt_token_ids), list(answer.token_ids), []
    while wanted:  # after a near-tie the texts part, so the server is given the answer so far
        plain = server.complete(text, max_tokens=len(wanted), logprobs=5, return_tokens_as_token_ids=True)
        for token, choices in zip(plain.token_ids, plain.logprobs.top_logprobs, strict=True):
            text.append(wanted.pop(0))
            shortfalls.append(max(choices.values()) - choices.get(f"token_id:{text[-1]}", -100))
            if token != text[-1]:
                break
    return max(shortfalls)


def answers_with_drafts(folder, scratch, drafter, **sampling):
    with serving(folder, scratch, speculative_config=drafter) as server, ThreadPoolExecutor(4) as pool:
        asked = [
            pool.submit(server.complete, each, max_tokens=32 + len(each) % 9, **sampling) for each in PROMPTS
        ]
        answers = [each.result() for each in asked]
        accepted, offered = (
            server.metric(f"spec_decode_num_{kind}_tokens_total") for kind in ("accepted", "draft")
        )
        steps = re.findall(r"GDN fallback: (\d+) requests, (\d+) others", server.log())
    assert 0 < accepted < offered
    assert any(int(requests) > 1 for requests, _ in steps) and any(int(others) for _, others in steps)
    return answers


def test_mtp_gives_the_greedy_text_of_not_drafting(not_drafting, hybrid_folder, tmp_path):
    answers = answers_with_drafts(hybrid_folder, tmp_path, HYBRID["speculative_config"])
    assert max(largest_shortfall(not_drafting, answer) for answer in answers) < NEAR_TIE


def test_steps_without_drafts_go_on_from_the_accepted_token(not_drafting, hybrid_folder, tmp_path):
    """Random text of four tokens repeats at times, so the drafter is right, wrong and silent in turn."""
    sampling = {"temperature": 1, "seed": 1, "allowed_token_ids": [1000, 1001, 1002, 1003], "logprobs": 0}
    differences = []
    for answer in answers_with_drafts(hybrid_folder, tmp_path, NGRAM, **sampling):
        text = [*answer.prompt_token_ids, *answer.token_ids]
        scores = not_drafting.complete(text, max_tokens=1, prompt_logprobs=0).prompt_logprobs[
            -len(answer.token_ids) :
        ]
        for token, score, drafted in zip(
            answer.token_ids, scores, answer.logprobs.token_logprobs, strict=True
        ):
            differences.append(abs(score[str(token)]["logprob"] - drafted))
    assert max(differences) < NEAR_TIE
