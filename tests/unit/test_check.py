"""`vllm-overlay check` against a toy server, whose faults can be chosen. The live tests use real vLLM."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from vllm_overlay.cli import main

METRICS = """vllm:cache_config_info{block_size="16",enable_prefix_caching="True",mamba_block_size="None"} 1.0
vllm:spec_decode_num_accepted_tokens_per_pos_total{engine="0",position="0"} 0.0
vllm:spec_decode_num_accepted_tokens_per_pos_total{engine="0",position="1"} 0.0
"""


class Toy(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {
            "/v1/models": json.dumps({"data": [{"id": "toy", "max_model_len": 512}]}),
            "/metrics": METRICS,
        }
        self.reply(*self.server.pages.get(self.path, (200, pages[self.path])))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = list(body["prompt"].encode()) if isinstance(body["prompt"], str) else body["prompt"]
        if error := self.server.error_for(prompt, body):
            return self.reply(*error)
        tokens = [body.get("allowed_token_ids", [7])[0]] * body["max_tokens"]
        text = prompt + tokens
        served = [
            self.score(text, at) + self.server.decode_error(prompt, at)
            for at in range(len(prompt), len(text))
        ]
        choice = {"prompt_token_ids": prompt, "token_ids": tokens, "logprobs": {"token_logprobs": served}}
        if "prompt_logprobs" in body:
            scores = (self.score(text, at) + self.server.prompt_error for at in range(1, len(prompt)))
            rows = zip(prompt[1:], scores, strict=True)
            choice["prompt_logprobs"] = [None, *({str(token): {"logprob": score}} for token, score in rows)]
        self.reply(200, json.dumps({"choices": [choice]}))

    def score(self, text, position):
        return -1 - sum(text[: position + 1]) % 97 / 10 + self.server.dice.uniform(-1, 1) * self.server.noise

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def check(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(*options, **faults):
        with ThreadingHTTPServer(("127.0.0.1", 0), Toy) as server:
            sound = {"noise": 0.001, "prompt_error": 0, "pages": {}, "dice": random.Random(0)}
            vars(server).update(sound | {"decode_error": lambda *_: 0, "error_for": lambda *_: None} | faults)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            url = f"127.0.0.1:{server.server_port}"
            status = main.main(
                ["check", "--url", url, "--json", "--requests", "24", "--concurrency", "2", *options]
            )
            server.shutdown()
        return status, json.loads(capsys.readouterr().out)

    return run


def named(report, result):
    return [each["pattern"] for each in report["patterns"] if each["result"] == result]


@pytest.mark.parametrize("noise", [0.001, 0.2])
def test_a_sound_server_agrees_however_noisy_its_model(check, noise):
    status, report = check("--max-num-batched-tokens", "64", noise=noise)
    assert status == 0 and len(named(report, "agrees")) == 9
    assert noise / 2 < report["noise"] <= 2 * noise


def test_wrong_prompt_logprobs_are_not_blamed_on_the_answers_that_they_score(check):
    status, report = check(prompt_error=1.0)
    assert status == 1 and named(report, "DISAGREES") == ["prompt logprobs"]


@pytest.mark.parametrize("prompt_error", [0, 1.0])
def test_a_fault_is_named_by_its_pattern(check, prompt_error):
    _, report = check(decode_error=lambda prompt, _: 0.5 * (len(prompt) == 3), prompt_error=prompt_error)
    wrong = set(named(report, "DISAGREES")) - {"prompt logprobs"}
    assert wrong == {"prompts as long as a decode", "short prompts among others"}


def test_what_cannot_be_tested_is_said(check):
    def refuse_prompt_logprobs(_, body):
        return "prompt_logprobs" in body and (400, "not with this configuration")

    status, report = check(pages={"/metrics": (404, "")}, error_for=refuse_prompt_logprobs)
    reasons = " ".join(each["reason"] for each in report["patterns"])
    assert status == 0 and len(named(report, "not tested")) == 4
    assert all(each in reasons for each in ("--max-num-batched-tokens", "/metrics", "this configuration"))


def test_an_error_in_place_of_an_answer_disagrees(check):
    status, report = check(error_for=lambda prompt, _: len(prompt) == 1 and (500, "the output is NaN"))
    assert status == 1 and "the output is NaN" in report["patterns"][0]["reason"]


@pytest.mark.parametrize(
    ("options", "faults", "said"),
    [
        ([], {"pages": {"/v1/models": (200, "<html>")}}, "does not answer /v1/models as vLLM does"),
        ([], {"pages": {"/v1/models": (401, "")}}, "wants a valid API key"),
        ([], {"pages": {"/v1/models": (302, "")}}, "HTTP 302"),
        (["--model", "other"], {}, "has no model other; it has toy"),
        (["--api-key", "clé"], {}, "an HTTP header cannot hold"),
        ([], {"error_for": lambda *_: (404, "no such route")}, "does not serve a plain completion"),
        ([], {"error_for": lambda prompt, _: len(prompt) == 1 and (503, "")}, "busy or unhealthy"),
        ([], {"decode_error": lambda prompt, at: 3 * (at > len(prompt))}, "wrong throughout"),
    ],
)
def test_a_server_that_cannot_be_judged_is_never_called_right(check, options, faults, said):
    status, report = check(*options, **faults)
    assert status == 2 and said in report["error"]
