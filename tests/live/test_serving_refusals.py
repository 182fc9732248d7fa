"""What a client and /metrics see of a refusal."""

import openai
import pytest

from tests.live.server import MODEL_NAME


def counted(server, patch):
    wanted = f'vllm:overlay_requests_total{{outcome="refused",patch="{patch}"}} '
    return sum(
        float(line.removeprefix(wanted))
        for line in server.http.get("/metrics").text.splitlines()
        if wanted in line
    )


@pytest.mark.parametrize("stream", [False, True])
def test_constraints_that_exclude_each_other_are_the_clients_error(smollm, stream):
    server = smollm.overlay
    before = counted(server, "request-containment")
    with pytest.raises(
        openai.APIError, match="no token fits both the grammar and allowed_token_ids"
    ) as error:
        list(server.chat("Hi", stream, structured_outputs={"regex": "a"}, allowed_token_ids=[5]))
    assert error.value.body["code"] == 400
    server.complete("Hi", max_tokens=1)
    assert counted(server, "request-containment") == before + 1  # it was counted in the engine core


def test_refusals_at_admission_are_counted_by_patch(smollm):
    server = smollm.overlay
    before = counted(server, "request-checks")
    with pytest.raises(openai.BadRequestError, match="repetition_penalty"):
        server.complete("Hi", repetition_penalty=1e-50, temperature=1)
    assert counted(server, "request-checks") == before + 1


def test_a_null_max_tokens_is_the_default(smollm):
    body = {"model": MODEL_NAME, "prompt": "Hi", "max_tokens": None, "ignore_eos": True}
    assert smollm.overlay.http.post("/v1/completions", json=body).json()["usage"]["completion_tokens"] == 16
