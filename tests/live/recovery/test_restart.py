"""A real server's engine dies under real clients, with real model runners. Every reply must stay the same."""

import base64
import io
import random
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from PIL import Image

from tests.live.recovery.clients import (
    TOKENS,
    assert_the_same,
    completion,
    disturb,
    engines_of,
    replies_to,
    reply_to,
    wait_until,
)
from tests.live.server import MODEL_NAME
from tests.support.logs import explain

pytestmark = pytest.mark.mainly_on("0.26")

HELLO = [{"role": "user", "content": "Hello"}]
CALL = {
    "name": "pick",
    "parameters": {"properties": {"a": {"enum": ["xyz"]}}, "required": ["a"], "type": "object"},
}
CALL["parameters"]["additionalProperties"] = False


def on_every_route():
    greedy, letters = {"temperature": 0, "max_tokens": TOKENS}, {"regex": "abcdefghijkl"}
    with_usage = {"stream": True, "stream_options": {"include_usage": True}}
    tool = {"type": "function", "function": CALL}
    return [
        completion("Count", logprobs=1, **with_usage),
        completion("Again", frequency_penalty=-2.0, logprobs=1),
        completion("Dice", temperature=1.0, seed=5, n=2, stream=True),
        completion("Count", model="adapted"),
        completion(
            "Spell", structured_outputs=letters, stop="ij", ignore_eos=False, max_tokens=14, stream=True
        ),
        ("/v1/chat/completions", {"messages": HELLO, **greedy, **with_usage}),
        (
            "/v1/chat/completions",
            {"messages": HELLO, "tools": [tool], "tool_choice": tool, "temperature": 0, "max_tokens": 20},
        ),
        ("/v1/responses", {"input": "Hello", "temperature": 0, "max_output_tokens": TOKENS, "stream": True}),
        ("/v1/messages", {"messages": HELLO, "stream": True, **greedy}),
    ]


def test_every_route_and_feature(serve, tiny_models, is_full_run):
    # vLLM's CPU code gives the last slot's adapter to requests that have none.
    lora = {"enable_lora": True, "max_loras": 2, "max_lora_rank": 8}
    options = {
        **lora,
        "lora_modules": f"adapted={tiny_models / 'adapter'}",
        "tool_call_parser": "hermes",
        "enable_auto_tool_choice": True,
        "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True},
    }
    chance, kinds = random.Random(30), ["device_error", "kill", "crash", "out_of_memory"]
    with serve("llama", **options) as (server, faults):
        mishaps = [(each, chance.randrange(2, TOKENS - 1)) for each in kinds[: None if is_full_run else 2]]
        undisturbed = disturb(server, faults, on_every_route(), *mishaps)
        assert undisturbed[0][0, "token_ids"] != undisturbed[3][0, "token_ids"], "the adapter does nothing"
        assert explain(server.log())[1]["verdict"] == "contained"

        assert server.http.get("/health?ready").status_code == 200
        engines_of(server)[0].kill()
        wait_until(lambda: server.http.get("/health?ready").status_code == 503)
        assert server.healthy()
        processes = psutil.Process(server.process.pid).children(recursive=True)
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert not psutil.wait_procs(processes, timeout=30)[1]


@pytest.mark.mainly_on("newest")
def test_a_cache_that_is_offloaded(serve):
    options = {"kv_offloading_size": 1, "disable_hybrid_kv_cache_manager": True, "block_size": 32}
    with serve("llama", num_gpu_blocks_override=18, **options) as (server, faults):
        # Together they outgrow the KV cache, so replayed requests are loaded back from host memory.
        requests = [completion(f"Text {each}. " * 19, max_tokens=20, logprobs=1) for each in range(5)]
        undisturbed = disturb(server, faults, requests, ("kill", 4))
        assert_the_same(replies_to(server, requests), undisturbed)
        assert "offloaded blocks were loaded" in server.log().partition("is ready again")[2]


@pytest.mark.in_full_runs
@pytest.mark.parametrize("method", ["eagle", pytest.param("mtp", marks=pytest.mark.releases("0.26-"))])
@pytest.mark.releases("0.23-")
def test_an_engine_that_keeps_dying_goes_on_without_its_drafter(serve, tiny_models, method):
    drafts = {"method": method, "num_speculative_tokens": 1}
    model, options = "hybrid", {"dtype": "bfloat16", "language_model_only": True}
    if method == "eagle":
        model, options, drafts = "llama", {}, drafts | {"model": str(tiny_models / "eagle")}
    with serve(model, speculative_config=drafts, **options) as (server, faults):
        # In bfloat16, the hybrid's seventh token after this prompt is a tie.
        requests = [
            completion("Count", stream=True, max_tokens=6),
            completion("Again", frequency_penalty=-2.0),
        ]
        undisturbed = disturb(server, faults, requests, ("crash", 3), ("crash", 2))
        drafted = server.metric("spec_decode_num_drafts_total")
        assert drafted and server.metric("overlay_engine_degraded") == 1
        assert_the_same(replies_to(server, requests), undisturbed)
        assert server.metric("spec_decode_num_drafts_total") == drafted


def seeing(*colours):
    def image(colour):
        Image.new("RGB", (112, 112), colour).save(file := io.BytesIO(), "PNG")
        url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}

    messages = [{"role": "user", "content": list(map(image, colours))}]
    greedy = {"temperature": 0, "max_tokens": TOKENS, "ignore_eos": True, "return_token_ids": True}
    return "/v1/chat/completions", {"messages": messages, **greedy}


def test_images_that_only_the_dead_engine_had_cached(serve):
    template = "{% for _ in messages[0].content %}<|vision_start|><|image_pad|><|vision_end|>{% endfor %}"
    options = {"chat_template": template, "limit_mm_per_prompt": {"image": 2, "video": 0}}
    with serve("seer", chat_template_content_format="openai", **options) as (server, faults):
        green = reply_to(server, seeing("green"))
        red, blue, _ = disturb(
            server, faults, [seeing("red"), seeing("blue"), seeing("blue", "red")], ("kill", 4)
        )
        assert red != blue and reply_to(server, seeing("green")) == green


@pytest.mark.in_full_runs
def test_tensor_parallel_ranks_and_pooling(serve):
    options = {
        "runner": "pooling",
        "convert": "embed",
        "max_num_batched_tokens": 64,
        "tensor_parallel_size": 2,
    }
    with serve("llama", ranks=2, **options) as (server, faults):
        requests = [("/v1/embeddings", {"input": "A long text. " * size}) for size in (20, 1, 9)]
        disturb(server, faults, requests, ("kill", 2))
        assert "(cause: worker)" in server.log()


@pytest.mark.in_full_runs
def test_pipeline_stages(serve):
    with serve("llama", ranks=2, pipeline_parallel_size=2) as (server, faults):
        requests = [completion("Count", logprobs=1, stream=True), completion("Again", frequency_penalty=-2.0)]
        disturb(server, faults, requests, ("kill", 4), ("device_error", 6))


def test_data_parallel_engines_behind_several_api_servers(serve):
    with serve("llama", ranks=2, data_parallel_size=2, api_server_count=2) as (server, faults):
        requests = [completion(f"Number {each}", stream=True, max_tokens=6) for each in range(4)]
        undisturbed, engines = replies_to(server, requests), engines_of(server)
        faults.whenever("crash", seed=13)
        headers = {"X-data-parallel-rank": "0"}
        with ThreadPoolExecutor(1) as pool:
            route, body = completion("The culprit", seed=13, model=MODEL_NAME)
            culprit = pool.submit(server.http.post, route, json=body, headers=headers)
            while not culprit.done():
                assert_the_same(replies_to(server, requests), undisturbed)
        assert "whenever it runs" in culprit.result().text
        for _ in range(4):  # so that both API servers are likely to get it
            assert "whenever it runs" in server.http.post(route, json=body).text
        assert server.metric("overlay_restarts_total") == 3
        assert sorted(each.is_running() for each in engines) == [False, True]
        wait_until(lambda: server.log().count("is ready again") == 3)
        assert server.http.post(route, json=body | {"seed": 1}, headers=headers).status_code == 200
