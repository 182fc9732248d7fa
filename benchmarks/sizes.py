"""The longest that /health takes while a server works on one large request, on stock and patched."""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.fuzz.online import QUICK_RUNNER, SERVERS
from tests.live import models
from tests.live.server import MODEL_NAME, running

PATIENCE = 8
HELLO = [{"role": "user", "content": "Hi"}]


def holding(inner):
    return {"type": "object", "properties": {"a": inner}, "required": ["a"], "additionalProperties": False}


def nested(depth):
    return holding(nested(depth - 1)) if depth else {"type": "null"}


def chain(length):
    links = {f"d{at}": holding({"$ref": f"#/$defs/d{at + 1}"}) for at in range(length)}
    return {"$defs": {**links, f"d{length}": {"type": "null"}}, "$ref": "#/$defs/d0"}


def tools(count):
    return [
        {"type": "function", "function": {"name": f"f{at}", "parameters": nested(3)}} for at in range(count)
    ]


def words(count):
    return [f"word{at}" for at in range(count)]


REQUESTS = {
    "1,000 prompts": {"prompt": ["a"] * 1000},
    "n=640": {"prompt": "a", "n": 640},
    "5,000 messages": {"messages": [{"role": "user", "content": "word " * 40}] * 5000},
    "500 tools, one required": {"messages": HELLO, "tools": tools(500), "tool_choice": "required"},
    "1,000 bad words": {"prompt": "a", "bad_words": words(1000)},
    "a body of 20 MB": {"messages": HELLO, "padding": "a" * 20_000_000},
    "an enum of 30,000": {"prompt": "a", "structured_outputs": {"json": {"enum": words(30_000)}}},
    "a schema nested 60 deep": {"prompt": "a", "structured_outputs": {"json": nested(60)}},
    "200 deep, as text": {"prompt": "a", "structured_outputs": {"json": json.dumps(nested(200))}},
    "100 prompts with n=1000": {"prompt": ["a"] * 100, "n": 1000},
    "a chain of 15,000 references": {"prompt": "a", "structured_outputs": {"json": chain(15_000)}},
}


def measure(server, body):
    def send():
        try:
            return server.http.post(route, content=text, headers=headers, timeout=PATIENCE).status_code
        except httpx.TransportError as error:
            return "hung up" if isinstance(error, httpx.TimeoutException) else "dropped"

    route = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    text = json.dumps({"model": MODEL_NAME, "max_tokens": 1, "temperature": 1, **body})
    headers, longest = {"Content-Type": "application/json"}, 0
    with ThreadPoolExecutor(1) as client:
        reply = client.submit(send)
        while not longest or not reply.done():
            began = time.monotonic()
            if not server.healthy():
                return "the server dies"
            longest = max(longest, time.monotonic() - began)
            time.sleep(0.02)
    return f"{longest:.2f} s ({reply.result()})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="+", choices=("stock", "patched"), default=("patched", "stock"))
    with tempfile.TemporaryDirectory() as folder:
        models.in_subprocess(models.write_miniature, model := Path(folder, "model"))
        for side in parser.parse_args().sides:
            left = dict(REQUESTS)
            while left:
                with running(
                    model, SERVERS["generation"], side == "patched", Path(folder), variables=QUICK_RUNNER
                ) as server:
                    measure(server, {"prompt": "a", "structured_outputs": {"json": nested(1)}})
                    while left and server.healthy():
                        name = next(iter(left))
                        print(f"{side}, {name}: {measure(server, left.pop(name))}", flush=True)


if __name__ == "__main__":
    main()
