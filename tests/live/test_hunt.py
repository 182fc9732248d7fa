"""A short run of the request generator, and what a client and /metrics see of a refusal."""

from collections import Counter

import openai
import pytest

from tests.hunt import offline, online
from tests.live import models
from tests.live.server import MODEL_NAME, running

SEEDS = range(200)


@pytest.fixture(scope="module")
def miniature(servers, tmp_path_factory):
    servers.stop()
    folder = tmp_path_factory.mktemp("miniature")
    models.in_subprocess(models.write_miniature, folder)
    return folder


@pytest.fixture(scope="module")
def server(miniature, tmp_path_factory):
    with running(miniature, online.OPTIONS, True, tmp_path_factory.mktemp("hunted")) as server:
        yield server


def assert_all_fine(results):
    assert [result for result in results if result[1] not in online.FINE] == []
    outcomes = Counter(outcome for _, outcome, _ in results)
    assert outcomes.total() == len(SEEDS) and outcomes["served"] > 50 and outcomes["structured and valid"] > 5


def counted(server, patch):
    wanted = f'vllm:overlay_requests_total{{outcome="refused",patch="{patch}"}} '
    return sum(
        float(line.removeprefix(wanted))
        for line in server.http.get("/metrics").text.splitlines()
        if wanted in line
    )


@pytest.mark.parametrize("stream", [False, True])
def test_constraints_that_exclude_each_other_are_the_clients_error(server, stream):
    before = counted(server, "request-containment")
    with pytest.raises(
        openai.APIError, match="no token fits both the grammar and allowed_token_ids"
    ) as error:
        list(server.chat("Hi", stream, structured_outputs={"regex": "a"}, allowed_token_ids=[5]))
    assert error.value.body["code"] == 400
    server.complete("Hi", max_tokens=1)
    assert counted(server, "request-containment") == before + 1  # it was counted in the engine core


def test_refusals_at_admission_are_counted_by_patch(server):
    before = counted(server, "request-checks")
    with pytest.raises(openai.BadRequestError, match="repetition_penalty"):
        server.complete("Hi", repetition_penalty=1e-50, temperature=1)
    assert counted(server, "request-checks") == before + 1


def test_a_null_max_tokens_is_the_default(server):
    body = {"model": MODEL_NAME, "prompt": "Hi", "max_tokens": None, "ignore_eos": True}
    assert server.http.post("/v1/completions", json=body).json()["usage"]["completion_tokens"] == 16


def test_generated_requests_over_http(server):
    assert_all_fine(list(online.hunt_one(server, online.in_rounds(SEEDS))))
    assert server.listening_addresses() == {"127.0.0.1"}


@pytest.mark.releases("0.19.0")
def test_generated_requests_offline(miniature, tmp_path):
    assert_all_fine(list(offline.hunt(miniature, tmp_path, SEEDS, overlay=True)))
