"""OpenAI's and Anthropic's own clients, which reuse their connections."""

import json

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.fuzz import online
from tests.live.server import MODEL_NAME, running

pytestmark = pytest.mark.mainly_on("0.26")

HELLO = [{"role": "user", "content": "Hi"}]
SCHEMA = {
    "type": "object",
    "properties": {"a": {"const": 1}},
    "required": ["a"],
    "additionalProperties": False,
}
GREEDY = {"model": MODEL_NAME, "temperature": 0}
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server(servers, smollm_folder, tmp_path_factory):
    servers.stop()
    options = online.TOOLS | {
        "dtype": "float32",
        "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True},
    }
    with running(
        smollm_folder,
        options,
        True,
        tmp_path_factory.mktemp("clients"),
        variables=online.QUICK_RUNNER | {"VLLM_OVERLAY_GRAMMAR_SECONDS": "10"},
    ) as server:
        yield server


def client_of(sdk, kind, url):
    return kind(base_url=url, api_key="-", max_retries=0, http_client=sdk.DefaultHttpxClient(trust_env=False))


@pytest.fixture
def gpt(server):
    with client_of(openai, openai.OpenAI, f"{server.url}/v1") as client:
        yield client


@pytest.fixture
def claude(server):
    with client_of(anthropic, anthropic.Anthropic, server.url) as client:
        yield client


@both_ways
def test_a_chat_goes_on_after_a_tool_call(gpt, stream):
    def turn(messages, **options):
        options |= GREEDY | {"messages": messages, "tools": [{"type": "function", "function": function}]}
        if not stream:
            return gpt.chat.completions.create(**options).choices[0].message
        state = ChatCompletionStreamState()
        for chunk in gpt.chat.completions.create(**options, stream=True):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot.choices[0].message

    function = {"name": "f", "parameters": SCHEMA, "strict": True}
    message = turn(HELLO, max_tokens=70, tool_choice={"type": "function", "function": {"name": "f"}})
    call = message.tool_calls[0]
    assert json.loads(call.function.arguments) == {"a": 1}
    result = {"role": "tool", "tool_call_id": call.id, "content": "2"}
    assert turn([*HELLO, message, result], max_tokens=2, tool_choice="none").role == "assistant"


@both_ways
def test_a_response_goes_on_after_a_tool_call(gpt, stream):
    def turn(items, **options):
        tools = [{"type": "function", "name": "f", "parameters": SCHEMA, "strict": True}]
        reply = gpt.responses.create(input=items, tools=tools, stream=stream, **GREEDY, **options)
        return list(reply)[-1].response if stream else reply

    output = turn(HELLO, max_output_tokens=70, tool_choice={"type": "function", "name": "f"}).output
    call = next(each for each in output if each.type == "function_call")
    assert json.loads(call.arguments) == {"a": 1}
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "2"}
    assert turn([*HELLO, *output, result], max_output_tokens=2).usage.output_tokens


@both_ways
def test_a_message_goes_on_after_a_tool_call(claude, stream):
    def turn(messages, **options):
        options |= {
            "model": MODEL_NAME,
            "messages": messages,
            "tools": [{"name": "f", "input_schema": SCHEMA, "strict": True}],
        }
        if not stream:
            return claude.messages.create(**options, extra_body=GREEDY)
        with claude.messages.stream(**options, extra_body=GREEDY) as events:
            return events.get_final_message()

    content = turn(HELLO, max_tokens=70, tool_choice={"type": "tool", "name": "f"}).content
    call = next(each for each in content if each.type == "tool_use")
    assert call.input == {"a": 1}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "2"}]}
    assert turn([*HELLO, {"role": "assistant", "content": content}, result], max_tokens=2).usage.output_tokens


def answer(*parts):
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": parts}


SERVED_ITEMS = [answer(), answer({"type": "refusal", "refusal": "No"}), {"role": "assistant", "content": ""}]
OTHER_ITEMS = [
    {"type": "item_reference", "id": "msg_1"},
    {"type": "custom_tool_call", "call_id": "c", "name": "f", "input": "a"},
    {"type": "custom_tool_call_output", "call_id": "c", "output": "a"},
    {"type": "web_search_call", "id": "w", "status": "completed", "action": {"type": "search", "query": "a"}},
    {"type": "mcp_call", "id": "m", "name": "f", "arguments": "{}", "server_label": "s"},
    {
        "type": "code_interpreter_call",
        "id": "c",
        "code": "1",
        "container_id": "c",
        "outputs": [],
        "status": "completed",
    },
]


@both_ways
def test_an_item_of_history_is_served_or_refused_by_name(gpt, stream):
    for item in (*SERVED_ITEMS, *OTHER_ITEMS):
        try:
            reply = gpt.responses.create(
                input=[*HELLO, item, *HELLO], max_output_tokens=1, stream=stream, **GREEDY
            )
        except openai.BadRequestError as refusal:
            assert item in OTHER_ITEMS and item["type"] in refusal.message
        else:
            assert (list(reply)[-1].response if stream else reply).usage.output_tokens == 1


@pytest.mark.parametrize(
    "message",
    [
        {"content": None, "refusal": "No"},
        {"content": [{"type": "refusal", "refusal": "No"}]},
        {"content": []},
        {"content": "a", "tool_calls": []},
        {"tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": ""}}]},
        {"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "f", "input": "a"}}]},
    ],
)
def test_a_chats_history_is_served_or_refused_by_name(gpt, message):
    messages = [*HELLO, {"role": "assistant", **message}, *HELLO]
    try:
        assert (
            gpt.chat.completions.create(messages=messages, max_tokens=1, **GREEDY).usage.completion_tokens
            == 1
        )
    except openai.BadRequestError as refusal:
        assert "custom" in str(message) and "function" in refusal.message


@both_ways
@pytest.mark.parametrize("schema", [{"allOf": [{"$ref": "#"}]}, {"$ref": "#/$defs/absent"}])
def test_a_schema_that_cannot_be_used_is_the_clients_error(gpt, stream, schema):
    form = {"name": "x", "schema": schema}
    with pytest.raises(openai.APIError) as chat:
        form_of_chat = {"type": "json_schema", "json_schema": form}
        list(
            gpt.chat.completions.create(messages=HELLO, response_format=form_of_chat, stream=stream, **GREEDY)
        )
    assert chat.value.body["code"] == 400
    with pytest.raises(openai.APIError) as response:
        list(
            gpt.responses.create(
                input="Hi", text={"format": {"type": "json_schema", **form}}, stream=stream, **GREEDY
            )
        )
    assert response.value.body["code"] in (400, "invalid_request_error")


@both_ways
def test_a_forced_tool_that_cannot_be_used_is_the_clients_error(claude, stream):
    tools = [{"name": "f", "input_schema": {"$ref": "#/$defs/absent"}, "strict": True}]
    options = {"tools": tools, "tool_choice": {"type": "tool", "name": "f"}, "stream": stream}
    with pytest.raises(anthropic.APIStatusError) as message:
        list(claude.messages.create(model=MODEL_NAME, messages=HELLO, max_tokens=1, **options))
    assert message.value.body["error"]["type"] == "invalid_request_error"


def test_a_limit_is_named_in_each_format(gpt, claude):
    with pytest.raises(
        openai.BadRequestError, match=r"n is too large: 20000 .* 16384; .*VLLM_OVERLAY_LIMITS"
    ) as chat:
        gpt.chat.completions.create(messages=HELLO, n=20_000, **GREEDY)
    assert chat.value.param == "n"
    with pytest.raises(anthropic.BadRequestError, match="stop_sequences is too large") as message:
        claude.messages.create(model=MODEL_NAME, messages=HELLO, max_tokens=1, stop_sequences=["a"] * 300)
    assert message.value.body["error"]["type"] == "invalid_request_error"


def test_the_engine_of_a_real_server_stops_a_slow_grammar(server):
    slow = "root ::= " + " ".join(f"[^{at % 10}]?" for at in range(3000))
    with pytest.raises(openai.BadRequestError, match="the limit is 10 s"):
        server.complete("Hi", structured_outputs={"grammar": slow})
    assert server.complete("Hi", max_tokens=1, structured_outputs={"regex": "a+"}).text.startswith("a")
