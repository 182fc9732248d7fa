import openai
import pytest

from tests.live.samples import bias, ids, text, tokens
from tests.live.server import MODEL_NAME

V1_RUNNER = pytest.mark.releases("-0.26")
V2_RUNNER = pytest.mark.releases("newest")
INT64_MAX = 2**63 - 1
HELLO = [{"role": "user", "content": "Hello"}]

# The parameter, its limit, and the options for a request of a given size.
LIMITS = {
    "logit_bias": (1024, lambda size: {"logit_bias": bias(size)}),
    "allowed_token_ids": (1024, lambda size: {"allowed_token_ids": ids(size)}),
    "stop_token_ids": (128, lambda size: {"stop_token_ids": ids(size - 1), "min_tokens": 1}),
}
ROUTES = {
    "/v1/chat/completions": lambda options: {"messages": HELLO, **options},
    "/v1/completions": lambda options: {"prompt": ["Hello", "Goodbye"], **options},
    "/inference/v1/generate": lambda options: {"token_ids": [1, 2, 3], "sampling_params": options},
}


def refusal(server, route, body):
    reply = server.http.post(route, json={"model": MODEL_NAME, **body})
    assert reply.status_code == 400, reply.text
    assert server.healthy()
    return reply.json()["error"]


@V2_RUNNER
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("parameter", LIMITS)
def test_a_request_over_a_limit_gets_400(smollm, parameter, route, stream):
    limit, options = LIMITS[parameter]
    error = refusal(smollm.overlay, route, ROUTES[route](options(limit + 1)) | {"stream": stream})
    assert error["param"] == parameter
    assert parameter in error["message"] and f"limit is {limit}" in error["message"]


@V2_RUNNER
@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/responses", {"input": "Hello"}),
        ("/v1/responses", {"input": "Hello", "stream": True}),
        ("/v1/chat/completions/batch", {"messages": [HELLO, HELLO]}),
        ("/invocations", {"messages": HELLO}),
    ],
)
def test_the_other_routes_get_400_too(smollm, route, body):
    assert "limit is 1024" in refusal(smollm.overlay, route, body | {"logit_bias": bias(1025)})["message"]


@V2_RUNNER
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("route", "options", "parameter", "limit"),
    [
        ("/inference/v1/generate", {"seed": INT64_MAX + 1}, "seed", INT64_MAX),
        ("/inference/v1/generate", {"max_tokens": 2**31 - 1}, "max_tokens", 2**31 - 1),
        ("/v1/chat/completions", {"seed": INT64_MAX, "n": 2}, "seed", INT64_MAX - 1),
        ("/v1/chat/completions", {"bad_words": [f"word{n}" for n in range(100)]}, "bad_words", 128),
    ],
)
def test_numbers_that_the_runner_cannot_hold_get_400(smollm, route, options, parameter, limit, stream):
    error = refusal(smollm.overlay, route, ROUTES[route](options) | {"stream": stream})
    assert error["param"] == parameter and str(limit) in error["message"]


@V2_RUNNER
@pytest.mark.parametrize("parameter", LIMITS)
def test_a_request_at_a_limit_is_served_as_before(smollm, parameter):
    limit, options = LIMITS[parameter]
    stock, patched = (server.chat("Hello", max_tokens=2, **options(limit)) for server in smollm)
    assert tokens(patched) == tokens(stock)


@V1_RUNNER
@pytest.mark.parametrize("parameter", ["allowed_token_ids", "stop_token_ids"])
def test_the_v1_runner_has_no_such_limits(smollm, parameter):
    limit, options = LIMITS[parameter]
    stock, patched = (server.chat("Hello", max_tokens=2, **options(limit + 1)) for server in smollm)
    assert tokens(patched) == tokens(stock)


@V1_RUNNER
def test_the_v1_runner_has_its_own_seed_limit(smollm):
    route = "/inference/v1/generate"
    held, too_large = (ROUTES[route]({"seed": 2**64 - 1, "n": n, "max_tokens": 2}) for n in (1, 2))
    stock, patched = (server.http.post(route, json=held).json()["choices"] for server in smollm)
    assert patched == stock
    assert f"{2**64 - 2} when n is 2" in refusal(smollm.overlay, route, too_large)["message"]


@V2_RUNNER
def test_1025_biases_end_the_stock_server_but_not_a_patched_neighbour(smollm):
    story = {"prompt": "Tell me about the sea.", "max_tokens": 16}
    alone = text(smollm.stock.chat(**story))

    neighbour = smollm.overlay.chat(**story, stream=True)
    pieces = [next(neighbour), next(neighbour)]
    assert smollm.overlay.metric("num_requests_running") == 1
    with pytest.raises(openai.BadRequestError, match=r"logit_bias.*1024"):
        smollm.overlay.chat("Hello", logit_bias=bias(1025))
    assert "".join(piece.choices[0].delta.content or "" for piece in [*pieces, *neighbour]) == alone
    assert smollm.overlay.healthy()

    with pytest.raises((openai.InternalServerError, openai.APIConnectionError)):
        smollm.stock.chat("Hello", logit_bias=bias(1025))
    smollm.stock.process.wait(120)
    assert "Too many logit bias tokens: 1025" in smollm.stock.log()
