"""Clients of a real server whose engine dies. They compare each reply with the undisturbed one."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.live.server import MODEL_NAME

TOKENS = 10
KEPT = ("text", "content", "delta", "arguments", "finish_reason", "stop_reason")
COUNTS = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")


def reply_to(server, request):
    """Returns what the client gets, leaving out ids and times. A stream's pieces are joined."""
    route, body = request
    response = server.http.post(route, json={"model": MODEL_NAME, **body})
    assert response.status_code == 200 and '"error":{' not in response.text.replace(" ", ""), response.text
    lines = [
        each.removeprefix("data: ")
        for each in response.text.splitlines()
        if each.startswith(("data: {", "{"))
    ]
    found = {}

    def collect(value, index=0):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            index = value.get("index", index) if isinstance(value, dict) else index
            if key in ("token_logprobs", "embedding") or (key in KEPT and isinstance(each, str)):
                found.setdefault((index, key), []).extend(each)
            elif key in COUNTS or (key == "token_ids" and each):
                found.setdefault((index, key), []).extend(each if key == "token_ids" else [each])
            elif isinstance(each, dict | list):
                collect(each, index)

    collect(list(map(json.loads, lines)))
    assert found
    return found


def replies_to(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(partial(reply_to, server), requests))


def assert_the_same(replies, undisturbed):
    for reply, expected in zip(replies, undisturbed, strict=True):
        assert reply.keys() == expected.keys()
        for key, values in expected.items():
            assert reply[key] == pytest.approx(values, abs=1e-3), key


def disturb(server, faults, requests, *mishaps):
    """Each mishap is a fault, and the number of steps after which it comes."""
    undisturbed = replies_to(server, requests)
    for fault, after_steps in mishaps:
        before = server.metric("overlay_restarts_total")
        faults.once(fault, after_steps)
        assert_the_same(replies_to(server, requests), undisturbed)
        assert server.metric("overlay_restarts_total") == before + 1
    return undisturbed


def completion(prompt, **options):
    greedy = {"temperature": 0, "max_tokens": TOKENS, "ignore_eos": True, "return_token_ids": True}
    return "/v1/completions", {"prompt": prompt, **greedy, **options}


def engines_of(server):
    return server.processes("EngineCore")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
