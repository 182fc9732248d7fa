"""Requests for every route that a server describes: a plain one, with a few fields generated or blown up."""

import copy
import hashlib
import json
import random
import re
import subprocess
from pathlib import Path

import httpx

from build.environments import CACHE, find_python, tool
from tests.fuzz.requests import HUGE, SCHEMAS, TEXTS
from tests.live.server import MODEL_NAME

_SCHEMATHESIS, _EXAMPLES = "schemathesis==4.32.5", 10
_HELLO = [{"role": "user", "content": "Hi"}]
_CHAT = {"messages": _HELLO, "max_tokens": 3}
_MADE = {"request_id": "a", "choices": [{"index": 0, "token_ids": [5, 6], "finish_reason": "stop"}]}
# By the end of the route. Those that change the server, such as /scale_elastic_ep, are not here.
_PLAIN = {
    "/chat/completions/batch": _CHAT | {"messages": [_HELLO, _HELLO]},
    "/chat/completions/derender": {"generate_response": _MADE},
    "/completions/derender": {"generate_responses": [_MADE]},
    **dict.fromkeys(("/chat/completions", "/messages", "/count_tokens"), _CHAT),
    "/completions": {"prompt": "Hi", "max_tokens": 3},
    "/responses": {"input": _HELLO, "max_output_tokens": 3},
    "/generate": {"token_ids": [5, 6], "sampling_params": {"max_tokens": 3}},
    "/generative_scoring": {"query": "a", "items": ["b"], "label_token_ids": [5, 6]},
    "/systemone": {"state": "a", "questions": {"q": {"type": "noul", "instructions": "b"}}},
    "/decisions": {"input": "a", "questions": [{"type": "predicate", "instructions": "b"}]},
    "/detokenize": {"tokens": [5, 6]},
    "/tokenize": {"prompt": "Hi"},
    **{route: {"input": ["Hi"]} for route in ("/embeddings", "/pooling", "/classify")},
    "/embed": {"texts": ["Hi"]},
    "/score": {"queries": "a", "documents": ["b"]},
    "/rerank": {"query": "a", "documents": ["b"]},
}
_ODD = [*TEXTS, *HUGE, -1, 0, 1.5, None, True, [], {}, [[]], [{}], [None], {"type": "a"}, {"a": {"b": [1]}}]
_ADDRESS = re.compile(r"(?i)\b(?:https?|ftp|file)(?=:)")


def _plain(route):
    route = route.removesuffix("/render")
    return next((body for ending, body in _PLAIN.items() if route.endswith(ending)), None)


class Routes:
    def __init__(self, server):
        description = server.http.get("/openapi.json").text
        self._values = _values(description)
        routes = [route for route, methods in json.loads(description)["paths"].items() if "post" in methods]
        if unknown := [route for route in self._values if _plain(route) is None]:
            raise LookupError(f"no plain request is known for {unknown}")
        self.routes = [route for route in routes if _plain(route) is not None]

    def generate(self, seed):
        dice = random.Random(seed)
        route = dice.choice(self.routes + [each for each in self.routes if _streams(each)] * 2)
        body = copy.deepcopy(_plain(route))
        fields = self._values.get(route) or dict.fromkeys(body, _ODD)
        rich = [name for name, values in fields.items() if len(values) > _EXAMPLES]
        for _ in range(dice.choice((1, 1, 2, 3))):
            name = dice.choice(rich if rich and dice.random() < 0.5 else list(fields))
            body[name] = _varied(dice, copy.deepcopy(dice.choice(fields[name] or [None])), body.get(name))
        if _streams(route) and dice.random() < 0.4:
            body["stream"] = True
        if dice.random() < 0.05:
            body |= _forced_tool(route, dice.choice([*SCHEMAS, {"allOf": [{"$ref": "#"}]}, {"$defs": 1}]))
        text = _ADDRESS.sub("nowhere", json.dumps(body | {"model": MODEL_NAME}))  # it must fetch nothing
        return ("/invocations" if dice.random() < 0.02 else route), text


def _streams(route):
    return route.endswith(("/completions", "/messages", "/responses", "/generate"))


def _varied(dice, value, plain):
    if isinstance(value, list) and value and dice.random() < 0.7:  # or the first odd entry hides the rest
        value = [dice.choice(value)]
        value = [*plain, *value, *plain] if isinstance(plain, list) and dice.random() < 0.5 else value
    chance = dice.random()
    if chance < 0.25:
        return _with_an_odd_part(dice, value)
    if chance < 0.28 and isinstance(value, str | list):
        return value * min(dice.choice((30, 3000, 30_000)), 300_000 // len(json.dumps(value)))
    if chance < 0.29:
        for _ in range(dice.choice((60, 126, 400))):
            value = {"a": value}
    return value


def _with_an_odd_part(dice, value):
    if not (isinstance(value, dict | list) and value) or dice.random() < 0.15:
        return dice.choice(_ODD)
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if dice.random() < 0.2:
        del value[key]
    else:
        value[key] = _with_an_odd_part(dice, value[key])
    return value


def _forced_tool(route, schema):
    if "/messages" in route:
        return {"tools": [{"name": "f", "input_schema": schema}], "tool_choice": {"type": "any"}}
    function = {"name": "f", "parameters": schema}
    function = function if "/responses" in route else {"function": function}
    return {"tools": [{"type": "function", **function}], "tool_choice": "required"}


def _values(description):
    script = Path(__file__).with_name("shapes.py")
    kept = CACHE / "shapes" / hashlib.sha256(script.read_bytes() + _steady(description)).hexdigest()[:16]
    if not kept.exists():  # it takes two minutes
        uv = (tool("uv"), "run", "--quiet", "--no-project", "--isolated", "--python", find_python("3.12"))
        command = (*uv, "--with", _SCHEMATHESIS, "python", "-I", script, str(_EXAMPLES), "0")
        kept.parent.mkdir(exist_ok=True)
        made = subprocess.run(
            command, input=description, stdout=subprocess.PIPE, text=True, cwd=kept.parent, check=True
        )
        kept.write_text(made.stdout)
    return json.loads(kept.read_text())


def _steady(description):
    return json.dumps(json.loads(description)["components"], sort_keys=True).encode()


def ask(server, route, text, patience):
    try:
        reply = server.http.post(
            route, content=text, headers={"Content-Type": "application/json"}, timeout=patience
        )
    except httpx.TimeoutException:
        return "hang", route
    except httpx.TransportError as error:
        return "500", f"{route}: the connection broke: {error}"
    if reply.status_code >= 500:
        return "500", f"{route}: {reply.text[:200]}"
    if reply.status_code >= 400:
        is_in_its_format = (
            "/v1/messages" not in route or "render" in route or reply.json().get("type") == "error"
        )
        return ("refused", "") if is_in_its_format else ("format", f"{route}: {reply.text[:200]}")
    if not reply.headers["content-type"].startswith("text/event-stream"):
        return "served", ""
    events = [json.loads(each) for each in re.findall(r"^data: (\{.*)", reply.text, re.MULTILINE)]
    if error := next((each["error"] for each in events if each.get("error")), None):
        is_the_clients = error.get("code") in (400, 404, 422) or "invalid_request_error" in error.values()
        return ("refused", "") if is_the_clients else ("500", f"{route}, in the stream: {error!s:.200}")
    has_ended = re.search(r"data: \[DONE]|event: (message_stop|response\.(completed|incomplete))", reply.text)
    return ("served", "") if has_ended else ("500", f"{route}: the stream has no end: {reply.text[-200:]}")
