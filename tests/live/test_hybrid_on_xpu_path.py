"""The tiny Qwen3.5 through vLLM's XPU path: drafting, through the fallback, against not drafting."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.live.configurations import HYBRID
from tests.live.server import MODEL_NAME, Server

pytestmark = pytest.mark.releases("0.26.0")
ON_XPU_PATH = {"CPU_SHIM_PLAYS_XPU": "1", "VLLM_OVERLAY_ENABLE": "gdn-xpu-takeover"}
PROMPTS = [
    " ".join([word] * count)
    for word, count in zip("a bee can dig every fine".split(), range(3, 60, 9), strict=False)
]  # noqa: SIM905
DRAFTERS = {
    "mtp": HYBRID["speculative_config"],
    # It drafts only when it finds a match, so steps without drafts follow accepted ones.
    "ngram": {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 3, "prompt_lookup_max": 3},
}
# With so few tokens to choose from, a random model repeats itself.
STEERING = {"mtp": {}, "ngram": {"allowed_token_ids": [1000, 1001, 1002]}}
NEAR_TIE = 0.05
"""In nats. The rest of the model runs in bf16, and rounds differently in another batch."""


@contextlib.contextmanager
def serving(folder, scratch, **options):
    options = {
        name: value
        for name, value in (HYBRID | {"logprobs_mode": "processed_logprobs"} | options).items()
        if value is not None
    }
    server = Server(folder, options, True, scratch, variables=ON_XPU_PATH)
    try:
        server.wait_until_healthy()
        yield server
    finally:
        server.stop()


def complete(server, prompt, **options):
    body = {"temperature": 0, "ignore_eos": True, "return_token_ids": True, **options}
    return server.client.completions.create(model=MODEL_NAME, prompt=prompt, extra_body=body).choices[0]


@pytest.fixture(scope="module")
def not_drafting(servers, hybrid_folder, tmp_path_factory):
    servers.stop()
    with serving(hybrid_folder, tmp_path_factory.mktemp("plain"), speculative_config=None) as server:
        yield server


def largest_shortfall(server, answer, **options):
    """How far below the server's own choice any of the answer's tokens is."""
    text, wanted, shortfalls = list(answer.prompt_token_ids), list(answer.token_ids), []
    while wanted:  # after a near-tie the texts part, so the server is given the answer so far
        plain = complete(
            server, text, max_tokens=len(wanted), logprobs=5, return_tokens_as_token_ids=True, **options
        )
        for token, choices in zip(plain.token_ids, plain.logprobs.top_logprobs, strict=True):
            text.append(wanted.pop(0))
            shortfalls.append(max(choices.values()) - choices.get(f"token_id:{text[-1]}", -100))
            if token != text[-1]:
                break
    return max(shortfalls)


@pytest.mark.parametrize("method", DRAFTERS)
def test_drafting_gives_the_greedy_text_of_not_drafting(not_drafting, hybrid_folder, tmp_path, method):
    with serving(hybrid_folder, tmp_path, speculative_config=DRAFTERS[method]) as server:

        def answer(prompt):
            return complete(server, prompt, max_tokens=24 + len(prompt) % 9, **STEERING[method])

        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(answer, PROMPTS))
        accepted, offered = (
            server.metric(f"spec_decode_num_{kind}_tokens_total") for kind in ("accepted", "draft")
        )
        steps = re.findall(r"GDN fallback: (\d+) requests, (\d+) others", server.log())
    assert 0 < accepted < offered
    assert any(int(requests) > 1 for requests, _ in steps) and any(int(others) for _, others in steps)
    found = [largest_shortfall(not_drafting, each, **STEERING[method]) for each in answers]
    print(accepted, offered, found)
    assert max(found) < NEAR_TIE
