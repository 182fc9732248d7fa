"""What a stream sends, and when."""

import random

import pytest

from tests.support import RELEASE
from tests.support.switches import stock
from vllm_overlay.versions import among

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("0.19, 0.26")]
PATH = "/srv/data/old/cache"


def server(*parsers):
    from vllm_overlay_patches.fakes.chat_replies import small_chat

    return small_chat(*parsers)


def written(parser, *calls):
    from tests.patches.parsers.formats import TOOL_FORMATS

    return TOOL_FORMATS[parser].write(calls)


def with_tools():
    from tests.patches.parsers.samples import TOOLS

    return {"tools": TOOLS}


def test_each_choice_is_parsed_by_itself():
    from tests.patches.parsers.samples import sample

    chat, rng = server("hermes", "qwen3"), random.Random(1)
    samples = [sample(rng, "hermes", "qwen3", is_long=index == 1) for index in range(3)]
    for steps in (None, [2, 7, 3, 1]):
        replies = chat.ask_for_choices([each.text for each in samples], steps, "<think>", **with_tools())
        assert [(each.calls, each.reasoning, each.content) for each in replies] == [
            each[2:] for each in samples
        ]


@pytest.mark.parametrize("parser", ["hermes", "qwen3_coder", "glm47"])
def test_wherever_the_answer_is_cut_no_partial_call_looks_complete(parser):
    chat, calls = server(parser), [("get_time", {}), ("write_file", {"path": PATH, "text": "ab"})]
    text = f"Sure.{written(parser, *calls)}"
    for limit in range(1, len(chat.engine.encode(text)) + 1, 2):
        whole, streamed = (chat.ask(text, steps, max_tokens=limit, **with_tools()) for steps in (None, 3))
        assert (whole.finish, streamed) == ("length", whole), limit
        runnable = [call for call in whole.calls if isinstance(call[1], dict)]
        assert runnable == calls[: len(runnable)], limit


def test_a_parser_that_is_left_to_vllm_still_ends_a_cut_off_answer_with_length():
    from vllm.tool_parsers import ToolParserManager

    class CohereLike(ToolParserManager.get_tool_parser("qwen3_coder")):
        pass

    ToolParserManager.register_module("cohere-like", module=CohereLike)
    chat = server("cohere-like")
    texts = [written("qwen3_coder", call) for call in (("get_time", {}), ("write_file", {"path": PATH * 9}))]
    for steps in (None, 1):
        replies = chat.ask_for_choices(texts, steps, max_tokens=100, **with_tools())
        assert [reply.finish for reply in replies] == ["tool_calls", "length"]


@pytest.mark.releases("-0.23")
def test_for_gpt_oss_only_a_step_with_a_marker_is_split():
    """Harmony's vocabulary has to be downloaded, so this does not go through the route."""
    from vllm.outputs import CompletionOutput, RequestOutput

    from vllm_overlay_patches.parsers.stream_parity.harmony import split_at_markers

    async def steps():
        for ids, finish in (([40, 41], None), ([42, marker, 43], "stop")):
            output = CompletionOutput(0, "", ids, None, [{each: None} for each in ids], finish_reason=finish)
            yield RequestOutput("request", None, [1], None, [output], finished=bool(finish))

    async def split():
        return [
            (each.outputs[0], each.finished)
            async for each in split_at_markers(steps(), chat.engine.tokenizer)
        ]

    chat = server()
    (marker,) = chat.engine.encode("</think>")
    results = chat.run(split())
    assert [output.token_ids for output, _ in results] == [[40, 41], [42], [marker], [43]]
    assert all([next(iter(each)) for each in output.logprobs] == output.token_ids for output, _ in results)
    assert [(output.finish_reason, finished) for output, finished in results] == [(None, False)] * 3 + [
        ("stop", True)
    ]


def test_a_stop_string_inside_an_argument_does_not_complete_the_call():
    chat, call = server("qwen3_coder"), ("write_file", {"path": PATH})
    for steps in (None, 3):
        inside = chat.ask(written("qwen3_coder", call), steps, stop=["/old"], **with_tools())
        assert inside.finish == "stop" and not any(
            isinstance(arguments, dict) for _, arguments in inside.calls
        )
        at_the_end = chat.ask(written("qwen3_coder", call), steps, stop=["</tool_call>"], **with_tools())
        assert (at_the_end.calls, at_the_end.finish) == ([call], "tool_calls")


@pytest.mark.parametrize("parser", ["qwen3_coder", "glm47", "minimax_m2"])
def test_a_stream_keeps_the_spaces_around_a_string(parser):
    chat = server(parser)
    for lines in (1, 40):
        call = ("write_file", {"text": "    total += 1\n" * lines, "path": "none"})
        assert chat.ask(written(parser, call), 3, **with_tools()).calls == [call]


def test_a_stream_keeps_a_last_parameter_that_is_left_open():
    chat = server("qwen3_coder")
    for text in ("Short.", "Long. " * 100 + "End."):
        call = ("write_file", {"path": PATH, "text": text})
        unclosed = written("qwen3_coder", call).replace("</parameter>\n</function>", "</function>")
        assert chat.ask(unclosed, 3, **with_tools()).calls == [call]


def test_a_long_argument_is_sent_while_it_is_written_in_one_chunk_a_step():
    chat, call = server("hermes"), ("write_file", {"text": "A line of the file.\n" * 100})
    text = written("hermes", call)
    assert chat.ask(text, 4, **with_tools()).calls == [call]
    steps = len(chat.engine.encode(text)) // 4 + 1
    with_arguments = [chunk for chunk in chat.chunks if chunk["choices"][0]["delta"].get("tool_calls")]
    assert len(chat.chunks) <= steps + 1  # the first has only the role
    assert len(with_arguments) > 0.7 * steps


def test_arguments_that_are_not_json_never_end_with_tool_calls():
    chat = server("hermes")
    for text in ("x", "word " * 200):
        broken = (
            f'<tool_call>\n{{"name": "write_file", "arguments": {{"text": "{text}" oops}}}}\n</tool_call>'
        )
        assert chat.ask(broken, None, **with_tools()).finish == "stop"
        streamed = chat.ask(broken, 4, **with_tools())
        assert (streamed.finish, bool(streamed.error)) == (("stop", False) if text == "x" else (None, True))


def test_a_contradiction_is_counted():
    from unittest import mock

    from vllm_overlay_patches.common import counters
    from vllm_overlay_patches.parsers.stream_parity.reproduction import a_parser_that_contradicts_itself

    with mock.patch.object(counters, "counter") as counter:
        a_parser_that_contradicts_itself()
    counter.labels.assert_called_once_with("stream-parity", "contained")


def test_a_call_that_the_model_only_thinks_about_is_not_made():
    chat = server("hermes", "deepseek_r1")
    text = f"I could say {written('hermes', ('get_time', {}))}, but no.</think>It is noon."
    for steps in (None, 2):
        reply = chat.ask(text, steps, "<think>", **with_tools())
        assert (reply.calls, reply.content, reply.finish) == ([], "It is noon.", "stop")
        assert chat.ask(text.partition("</think>")[0], steps, "<think>", **with_tools()).calls == []


def test_the_prompt_and_the_first_token_decide_what_is_reasoning():
    chat, closed = server("hermes", "deepseek_r1"), "<think>Earlier.</think>"
    call = ("book_room", {"city": "Oban"})
    for steps in (None, 2):
        direct = chat.ask(f"Booking.{written('hermes', call)}", steps, closed, **with_tools())
        assert (direct.reasoning, direct.content, direct.calls) == ("", "Booking.", [call])
        named = {"type": "function", "function": {"name": "book_room"}}
        if not among(RELEASE, "0.21-"):  # later releases force the call in Hermes' own format
            assert chat.ask('{"city": "Oban"}', steps, closed, tool_choice=named, **with_tools()).calls == [
                call
            ]
        reopened = chat.ask("<think>Again.</think>Done.", steps, closed, **with_tools())
        assert (reopened.reasoning, reopened.content) == ("Again.", "Done.")


def test_reasoning_that_was_not_asked_for_is_not_streamed():
    reply = server("", "qwen3").ask("Secret.</think>Public.", 3, "<think>", include_reasoning=False)
    assert (reply.reasoning, reply.content, reply.error) == ("", "Public.", None)


@pytest.mark.releases("-0.26")  # later, neither way finds a call after prose
def test_prose_that_a_whole_reply_drops_does_not_fail_the_stream():
    call = ("book_room", {"city": "Oban"})
    reply = server("llama3_json").ask(f"Here it is: {written('llama3_json', call)}", 3, **with_tools())
    assert (reply.calls, reply.finish) == ([call], "tool_calls")
    assert reply.content.startswith("Here it is:")


@pytest.mark.releases("0.19")
def test_a_call_that_only_the_streaming_parser_can_read_is_kept():
    from vllm_overlay_patches.fakes.chat_replies import small_chat

    chat, call = small_chat("mistral", markers=["[TOOL_CALLS]"]), ("book_room", {"city": "Oban"})
    for steps in (None, 3):
        assert chat.ask(f"{written('mistral', call)} It is booked.", steps, **with_tools()).calls == [call]


@pytest.mark.mainly_on("newest")
def test_an_answer_that_opens_with_json_keeps_it():
    text = '{"city": "Oban"} is the form that you asked for.'
    assert server("llama3_json").ask(text, 3, **with_tools()).content == text


@pytest.mark.mainly_on("0.19, newest")
def test_usage_token_ids_and_echo_are_as_on_stock():
    def details():
        chat, found = server("hermes", "qwen3"), []
        options = {"return_token_ids": True, "echo": True, **with_tools()}
        for steps, more in ((None, {}), (1, {"stream_options": {"include_usage": True}})):
            reply = chat.ask_for_choices([text, "Hm.</think>No."], steps, "<think>", **options, **more)
            choices = [choice for chunk in chat.chunks for choice in chunk["choices"]]
            token_ids = [token for choice in choices for token in choice.get("token_ids") or ()]
            found.append((reply, token_ids, chat.chunks[-1]["usage"]))
        return found

    text = f"Let me see.</think>Sure.{written('hermes', ('write_file', {'text': 'Long. ' * 80}))}"
    patched = details()
    with stock():
        on_stock = details()
    assert [each[1:] for each in patched] == [each[1:] for each in on_stock]
    assert patched[0][0] == on_stock[0][0]


def test_a_request_with_nothing_to_parse_takes_vllms_own_path():
    from unittest import mock

    from vllm_overlay_patches.parsers.stream_parity import chat as fix

    chat = server("hermes")
    with mock.patch.object(fix, "Parsing") as parsing:
        replies = [chat.ask("Hello <tool_call>", steps) for steps in (None, 3)]
    parsing.assert_not_called()
    with stock():
        assert [chat.ask("Hello <tool_call>", steps) for steps in (None, 3)] == replies
