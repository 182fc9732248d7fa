"""Sends generated requests, four at a time, to a test server of our own on loopback."""

import json
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait

import httpx

from tests.fuzz import routes
from tests.fuzz.requests import CONTEXT, breaks_its_grammar, generate
from tests.live.server import MODEL_NAME, running
from tests.support import RELEASE
from vllm_overlay.versions import among

AT_ONCE = 4
SECONDS_WITHOUT_A_TOKEN, SECONDS_TO_ANSWER = 30, 900
NO_RECOVERY = {"VLLM_OVERLAY_DISABLE": "engine-recovery"}  # it would hide what the fuzzer is after
OPTIONS = {"dtype": "float32", "max_model_len": CONTEXT, "max_num_seqs": AT_ONCE}
_EVERY_ROUTE = OPTIONS | {"max_num_seqs": 16, "allowed_media_domains": "localhost"}
TOOLS = {"enable_auto_tool_choice": True, "tool_call_parser": "hermes"}
SERVERS = {
    "generation": _EVERY_ROUTE
    | TOOLS
    | {"override_generation_config": {"max_new_tokens": 2}}
    | ({"enable_scale_out": True} if among(RELEASE, "0.30-") else {}),
    "pooling": _EVERY_ROUTE | {"runner": "pooling", "convert": "embed"},
}
"""For the fuzzer on every route."""
QUICK_RUNNER = (
    {"VLLM_USE_V2_MODEL_RUNNER": "0"} if among(RELEASE, "-0.29") else {}
)  # V2's kernels are interpreted
FINE = ("served", "structured and valid", "refused", "hung up")


def in_rounds(seeds):
    return (seeds[first : first + AT_ONCE] for first in range(0, len(seeds), AT_ONCE))


def fuzz(model, scratch, seeds, overlay, most_deaths=1, kind=None):
    """Yields (seed, outcome, detail). After a death it starts another server, and goes on."""
    rounds = in_rounds(seeds)
    for _ in range(most_deaths):
        variables = NO_RECOVERY | (QUICK_RUNNER if kind else {})
        with running(model, SERVERS.get(kind, OPTIONS), overlay, scratch, variables=variables) as server:
            survived = yield from fuzz_one(server, rounds, kind and on_every_route(server))
        if survived:
            return


def on_every_route(server):
    generator = routes.Routes(server)

    def ask(seed):
        route, text = generator.generate(seed)
        outcome, detail = routes.ask(server, route, text, SECONDS_TO_ANSWER)
        return outcome, detail and f"{detail} for {text:.400}"

    return ask


def fuzz_one(server, rounds, ask=None):
    """Returns whether the server lived through every round."""
    batch, ask = [None], ask or (lambda seed: _ask(server, generate(seed)))
    pool = ThreadPoolExecutor(AT_ONCE)  # never joined: a hung request ends with its server
    for batch in rounds:
        asked = {pool.submit(ask, seed): seed for seed in batch}
        hung = [asked[each] for each in _hung(server, asked)]
        if hung or not server.healthy():
            errors = re.findall(r"\(EngineCore.*?(\w*(?:Error|Exception)\b.*)", server.log())
            yield (hung or batch)[0], "hang" if hung else "death", f"seeds to {batch[-1]}: {errors[-1:]}"
            return False
        yield from ((seed, *each.result()) for each, seed in asked.items())
    if leaked := _cache_in_use(server):
        yield batch[-1], "leak", f"{leaked:.2%} of the KV cache is still in use"
    return True


def _hung(server, asked):
    """Not while tokens still come: a thousand samples with a grammar take minutes on interpreted kernels."""
    tokens = None
    while unanswered := wait(asked, SECONDS_WITHOUT_A_TOKEN).not_done:
        try:
            before, tokens = tokens, server.metric("generation_tokens_total")
        except httpx.TransportError:
            break
        if tokens == before:
            break
    return unanswered or [each for each in asked if each.result()[0] == "hang"]


def _cache_in_use(server):
    for _ in range(100):  # requests that were hung up on take a step to end
        if not (used := server.metric("kv_cache_usage_perc")):
            break
        time.sleep(0.1)
    return used


def _body(request):
    body = {"model": MODEL_NAME, "stream": request.stream, **request.options}
    if not request.chat:
        return "/v1/completions", body | {"prompt": request.prompt}
    if "logprobs" in body:
        body |= {"logprobs": True, "top_logprobs": body["logprobs"]}
    return "/v1/chat/completions", body | {"messages": [{"role": "user", "content": request.prompt}]}


def _ask(server, request):
    path, body = _body(request)
    patience = 0.05 if request.hang_up else SECONDS_TO_ANSWER
    try:
        reply = server.http.post(
            path, content=json.dumps(body), headers={"Content-Type": "application/json"}, timeout=patience
        )
    except httpx.TimeoutException:
        return "hung up" if request.hang_up else "hang", ""
    except httpx.TransportError as error:
        return "500", f"the connection broke: {error}"
    if reply.status_code != 200:
        return "500" if reply.status_code >= 500 else "refused", reply.text[:200]
    events = re.findall(r"^data: (\{.*)", reply.text, re.MULTILINE) if request.stream else [reply.text]
    return _judge(request, map(json.loads, events))


def _judge(request, events):
    texts, endings = defaultdict(str), {}
    for event in events:
        if error := event.get("error"):
            return "500" if error["code"] >= 500 else "refused", error["message"][:200]
        for choice in event["choices"]:
            message = choice.get("message") or choice.get("delta") or {}
            texts[choice["index"]] += choice.get("text") or message.get("content") or ""
            if choice.get("finish_reason"):
                endings[choice["index"]] = choice["finish_reason"], choice.get("stop_reason")
    return judge_answers(request, [(texts[index], *ending) for index, ending in endings.items()])


def judge_answers(request, answers):
    if not answers or any(reason in ("error", "abort") for _, reason, _ in answers):
        return "500", f"it ended as {answers}"
    if broken := [answer for answer in answers if breaks_its_grammar(request, *answer)]:
        return "invalid", repr(broken[0])
    finished = "structured_outputs" in request.options and any(reason == "stop" for _, reason, _ in answers)
    return "structured and valid" if finished else "served", ""
