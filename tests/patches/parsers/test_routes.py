"""Each route and each `tool_choice`, through the stream accumulators of the openai and anthropic SDKs."""

import json
import random

import pytest

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("0.19-")]
ROUTES = ("chat", "responses", "messages")
CUT_OFF = {"chat": "length", "responses": "incomplete", "messages": "max_tokens"}


def forced_text(chat, route, tool_parser, choice, calls):
    """What vLLM's grammar makes the model write: plain JSON, or its own format."""
    from tests.patches.parsers import samples
    from tests.patches.parsers.formats import TOOL_FORMATS
    from tests.patches.parsers.servers import ask_through_an_sdk

    ask_through_an_sdk(
        chat, route, samples.Sample("So", "Go.", [], "", ""), None, samples.TOOLS, choice, limit=1
    )
    if not getattr(chat.engine.last_params.structured_outputs, "json", None):
        return TOOL_FORMATS[tool_parser].write(calls)
    return json.dumps(
        [{"name": name, "parameters": each} for name, each in calls] if choice == "required" else calls[0][1]
    )


@pytest.mark.parametrize("pair", [("hermes", "qwen3"), ("glm47", "glm45")], ids="+".join)
def test_calls_and_reasoning_arrive_whole(pair):
    from tests.patches.parsers import samples
    from tests.patches.parsers.servers import ask_through_an_sdk, new_chat

    chat, rng = new_chat().use(*pair), random.Random(0)
    long_call = "write_file", {"path": "a.txt", "text": samples.words(rng, 90), "summary": "}"}
    three = [("book_room", {"city": "12", "nights": 12, "is_refundable": True}), long_call, ("get_time", {})]
    for route in ROUTES:
        for choice, calls in {"auto": three, "required": three, "write_file": [long_call]}.items():
            prose = "Here they are." if choice == "auto" else ""
            text = f"Let me see.</think>{prose}{forced_text(chat, route, pair[0], choice, calls)}"
            sample = samples.Sample(text, "Go.<think>", calls, "Let me see.", prose)
            whole = ask_through_an_sdk(chat, route, sample, None, samples.TOOLS, choice)
            assert (whole.reasoning, whole.content, whole.calls) == ("Let me see.", prose, calls), (
                route,
                choice,
            )
            assert ask_through_an_sdk(chat, route, sample, [5, 2, 9], samples.TOOLS, choice) == whole, (
                route,
                choice,
            )


def test_a_cut_off_answer_says_so_on_every_route():
    from tests.patches.parsers import samples
    from tests.patches.parsers.servers import ask_through_an_sdk, new_chat

    chat = new_chat().use("qwen3_coder")
    calls = [
        ("book_room", {"city": "Oban"}),
        ("write_file", {"path": "a.txt", "text": "word " * 80 + "HERE and more"}),
    ]
    for route in ROUTES:
        for choice, written in {"auto": calls, "required": calls, "write_file": calls[1:]}.items():
            sample = samples.Sample(
                forced_text(chat, route, "qwen3_coder", choice, written), "Go.", written, "", ""
            )
            limit = len(chat.engine.encode(sample.text.partition("HERE")[0]))
            whole, streamed = (
                ask_through_an_sdk(chat, route, sample, steps, samples.TOOLS, choice, limit)
                for steps in (None, [4])
            )
            assert whole.finish == streamed.finish == CUT_OFF[route], (route, choice)
            assert [call for call in whole.calls if isinstance(call[1], dict)] == written[:-1], (
                route,
                choice,
            )
            if route != "messages":  # there, the SDK makes an object of whatever part of the input it has
                assert streamed == whole, (route, choice)


def test_an_argument_whose_schema_is_a_reference():
    from tests.patches.parsers import samples
    from tests.patches.parsers.formats import TOOL_FORMATS
    from tests.patches.parsers.servers import ask_through_an_sdk, new_chat

    schema = {"type": "object", "properties": {"to": {"$ref": "#/$defs/Place"}}}
    schema["$defs"] = {"Place": {"type": "object"}}
    tools = [{"type": "function", "function": {"name": "go", "parameters": schema}}]
    chat, calls = new_chat().use("qwen3_coder", ""), [("go", {"to": {"city": "Kyōto"}})]
    sample = samples.Sample(TOOL_FORMATS["qwen3_coder"].write(calls), "Go.", calls, "", "")
    for route in ROUTES:
        for steps in (None, [3]):
            assert ask_through_an_sdk(chat, route, sample, steps, tools).calls == calls, (route, steps)
