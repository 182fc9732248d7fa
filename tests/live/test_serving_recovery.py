"""What the clients of a real server see when its scheduler breaks."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.live.server import MODEL_NAME
from tests.live.shim import saboteur

pytestmark = pytest.mark.mainly_on("newest")

PROMPT = "One, two, three, four, five, six,"
MESSAGES = [{"role": "user", "content": "Hello"}]
ROUTES = {
    "/v1/completions": {"prompt": "Hello", "max_tokens": 4},
    "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": 4},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 4},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 4},
}


def recoveries(server, cause):
    (line,) = re.findall(
        rf'overlay_recoveries_total{{cause="{cause}"}} (.*)', server.http.get("/metrics").text
    )
    return float(line)


def test_a_fault_is_only_a_pause(smollm):
    server = smollm.overlay
    calm = server.complete(PROMPT, max_tokens=8, logprobs=1)
    before = recoveries(server, "scheduler"), server.metric("generation_tokens_total")
    with ThreadPoolExecutor(2) as pool:
        seeds = (None, saboteur.RAISES_ONCE)
        answers = list(
            pool.map(lambda seed: server.complete(PROMPT, max_tokens=8, logprobs=1, seed=seed), seeds)
        )
    for answer in answers:
        assert (answer.text, answer.token_ids) == (calm.text, calm.token_ids)
        assert answer.logprobs.token_logprobs == pytest.approx(calm.logprobs.token_logprobs, abs=1e-3)
    after = recoveries(server, "scheduler"), server.metric("generation_tokens_total")
    assert after == (before[0] + 1, before[1] + 16)
    assert server.log().count("KeyError: 'sabotage, once, of [...]'") == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_the_request_that_causes_it_gets_an_error(smollm, route, stream):
    body = {"model": MODEL_NAME, "temperature": saboteur.RAISES, "stream": stream, **ROUTES[route]}
    reply = smollm.overlay.http.post(route, json=body)
    assert reply.status_code == (200 if stream else 500), reply.text
    assert "the engine raises AssertionError whenever it runs" in reply.text, reply.text
    assert smollm.overlay.healthy()


def test_a_request_that_is_never_scheduled_is_told_so(smollm):
    server = smollm.overlay
    body = {"model": MODEL_NAME, "temperature": saboteur.NEVER_FITS, **ROUTES["/v1/completions"]}
    before = server.metric("overlay_requests_total")
    reply = server.http.post("/v1/completions", json=body)
    assert reply.status_code == 500 and "it can never be scheduled" in reply.text
    assert server.complete(PROMPT, max_tokens=2).token_ids
    assert recoveries(server, "stall") == 3 and server.metric("overlay_requests_total") == before + 1
