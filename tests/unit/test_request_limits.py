"""The door alone, before an application that echoes what it is sent."""

import asyncio
import importlib
import json
import math

import pytest

from vllm_overlay.settings import LIMITS, read_limits

HELLO = {"role": "user", "content": "Hi"}


def post(body, path="/v1/completions", headers=(), part=1 << 16):
    """The status, the reply, and how many parts of the body were never read."""

    async def echo(scope, receive, send):
        await send({"status": 200})
        await send(await receive())

    async def receive():
        return {"type": "http.request", "body": parts.pop(0), "more_body": bool(parts)}

    async def send(message):
        sent.append(message)

    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    parts, sent = [body[at : at + part] for at in range(0, len(body) or 1, part)], []
    door = importlib.import_module("vllm_overlay_patches.routes.limits.middleware").RequestLimitsMiddleware(
        echo
    )
    asyncio.run(door({"type": "http", "method": "POST", "path": path, "headers": headers}, receive, send))
    assert sent[0]["status"] != 200 or sent[1]["body"] == body
    return sent[0]["status"], sent[1]["body"], len(parts)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("limit", "field", "body_of"),
    [
        ("sequences", "n", lambda size: {"prompt": "a", "n": size}),
        ("sequences", "n", lambda size: {"prompt": [1] * 50, "n": f"{size}.0"}),
        ("sequences", "n", lambda size: {"token_ids": [1], "sampling_params": {"n": size}}),
        ("sequences", "prompt", lambda size: {"prompt": [[1]] * size}),
        ("sequences", "prompt", lambda size: {"prompt": ["a"] * (size - 2), "prompt_embeds": ["a", "b"]}),
        ("sequences", "messages", lambda size: {"messages": [[HELLO]] * size}),
        ("messages", "messages", lambda size: {"messages": [HELLO] * size}),
        ("messages", "input", lambda size: {"input": [HELLO] * size}),
        ("inputs", "input", lambda size: {"input": ["a"] * size}),
        ("inputs", "documents", lambda size: {"documents": ["a"] * size}),
        ("tools", "tools", lambda size: {"tools": [{}] * size}),
        ("stop", "stop_sequences", lambda size: {"stop_sequences": ["a"] * size}),
        ("bad_words", "bad_words", lambda size: {"bad_words": ["a"] * size}),
        ("short_text", "stop", lambda size: {"stop": ["a", "é" * size]}),
        ("short_text", "cache_salt", lambda size: {"cache_salt": "a" * size}),
        ("free_form", "vllm_xargs", lambda size: {"vllm_xargs": {"a": "b" * (size - 9)}}),
        ("nesting", "tools", lambda size: {"tools": nested(size)}),
        ("references", "tools", lambda size: {"tools": [{"$ref": "#"}] * size}),
        ("values", "body", lambda size: {"prompt": [1] * (size - 2), "suffix": '\\",[{' * 50}),
    ],
)
def test_the_limit_is_served_and_one_more_is_refused_by_name(monkeypatch, limit, field, body_of):
    monkeypatch.setenv(LIMITS, f"{limit}=20")
    assert post(body_of(20))[0] == 200
    status, reply, _ = post(body_of(21))
    error = json.loads(reply)["error"]
    assert (status, error["param"]) == (400, field)
    assert "21 " in error["message"] and "the limit is 20; send less" in error["message"]
    assert f"({LIMITS}={limit}=" in error["message"]


def test_prompts_and_samples_multiply_and_so_do_their_parameters():
    assert post({"prompt": ["a"] * 128, "n": 128})[0] == 200
    assert post({"prompt": ["a"] * 128, "n": 129})[0] == 400
    assert b"copied_bytes" in post({"prompt": "a", "n": 4000, "vllm_xargs": {"a": "b" * 100_000}})[1]


def test_a_body_that_is_too_long_is_not_read_to_its_end(monkeypatch):
    monkeypatch.setenv(LIMITS, "body_bytes=1kB")
    assert post(b" " * 1000)[0] == 200
    assert post(b" " * 5000, part=100)[::2] == (413, 39)
    assert post(b" " * 5000, part=100, headers=[(b"content-length", b"5000")])[::2] == (413, 50)
    assert json.loads(post(b" " * 5000, "/v1/messages")[1])["error"]["type"] == "request_too_large"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_any_encoding_that_vllm_reads_is_measured(encoding):
    assert post(json.dumps({"n": 50_000}).encode(encoding))[0] == 400


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"[1]", b'{"n": NaN}', b'{"n": 1e999}', b'{"n": []}'])
def test_what_is_malformed_is_left_to_vllm(body):
    assert post(body)[0] == 200


def test_nesting_that_cannot_be_parsed_is_refused():
    assert b"nesting" in post(b"[" * 200_000)[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tools=5000", (5000, 2)),
        ("' Tools = 5,000 ; body-bytes: 1GiB, '", (5000, 1 << 30)),
        ("tools=off body_bytes=1.5MB", (math.inf, 1_500_000)),
        ("tools=0,body_bytes=10_000", (math.inf, 10_000)),
        ("tool=5, body_bytes=many", (1, 2)),
    ],
)
def test_the_setting_as_people_write_it(text, expected):
    assert tuple(read_limits({"tools": 1, "body_bytes": 2}, {LIMITS: text}).values()) == expected
