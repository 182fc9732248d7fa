"""For every parser and any way of splitting the tokens, a stream has what the whole reply has."""

import os
import random
import re

import pytest

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("0.19-")]
ANSWERS_FOR_EACH_PARSER = int(os.environ.get("OVERLAY_TEST_PARSER_SAMPLES", "2"))
# These two misread nested values in a whole reply as well, and the third leaves the reasoning in the content.
PARSERS_THAT_CHANGE_THE_ANSWER = {"phi4_mini_json", "step3", "minimax_m2_append_think"}


def check(chat, pairs, count):
    from tests.patches.parsers.survey import trials

    for pair in pairs:
        for sample, steps, whole, streamed in trials(chat, *pair, count):
            assert streamed == whole, (pair, steps, sample.text)
            if PARSERS_THAT_CHANGE_THE_ANSWER.isdisjoint(pair):
                written = (
                    sample.calls,
                    sample.reasoning,
                    sample.content,
                    "tool_calls" if sample.calls else "stop",
                )
                assert (whole.calls, whole.reasoning, whole.content, whole.finish) == written, (
                    pair,
                    sample.text,
                )


def test_every_registered_parser():
    from tests.patches.parsers.servers import new_chat
    from tests.patches.parsers.survey import parser_pairs

    check(new_chat(), parser_pairs(), ANSWERS_FOR_EACH_PARSER)


@pytest.mark.mainly_on("0.19")
def test_a_tokenizer_that_has_the_markers_itself():
    from tests.patches.parsers.servers import new_chat

    check(
        new_chat("HuggingFaceTB/SmolLM3-3B", markers=[]), [("hermes", "qwen3")], 4 * ANSWERS_FOR_EACH_PARSER
    )


@pytest.mark.mainly_on("0.26")
def test_mistrals_own_tokenizer():
    from tests.patches.parsers.formats import TOOL_FORMATS
    from tests.patches.parsers.samples import TOOLS, call, step_sizes
    from vllm_overlay_patches.fakes.chat_replies import mistral_chat

    chat = mistral_chat()
    encode, marker = chat.engine.encode, chat.engine.tokenizer.get_vocab()["[TOOL_CALLS]"]
    chat.engine.encode = lambda text: [marker, *encode(text.removeprefix("[TOOL_CALLS]"))]
    for seed in range(4):
        rng = random.Random(seed)
        calls = [call(rng, is_long=seed % 2), call(rng, is_long=False)]
        for steps in (None, step_sizes(rng)):
            reply = chat.ask(TOOL_FORMATS["mistral"].write(calls), steps, tools=TOOLS)
            assert (reply.calls, reply.content, reply.finish) == (calls, "", "tool_calls"), reply
            ids = re.findall(r"'id': '([^']*)'", str([each["choices"] for each in chat.chunks]))
            assert [len(each) for each in ids] == [9, 9]  # its chat template accepts no other length


def test_arguments_that_pydantic_describes_by_reference():
    import enum

    import pydantic

    from tests.patches.parsers.formats import TOOL_FORMATS
    from tests.patches.parsers.servers import new_chat
    from tests.patches.parsers.survey import parser_pairs

    class Place(pydantic.BaseModel):
        città: str

    class Trip(pydantic.BaseModel):
        start: Place
        stop: Place | None
        gear: enum.IntEnum("Gear", "low high")
        gate: enum.Enum("Gate", {"first": "1"}, type=str)
        then: "Trip | None" = None

    arguments = {
        "start": {"città": "Zürich"},
        "stop": {"città": "東京"},
        "gear": 2,
        "gate": "1",
        "then": None,
    }
    tools = [{"type": "function", "function": {"name": "plan", "parameters": Trip.model_json_schema()}}]
    chat, wrong = new_chat(), {}
    ignore_schemas = {"functiongemma", "muse_glimmer"}
    for name in (
        {tool for tool, reasoning in parser_pairs() if tool} - PARSERS_THAT_CHANGE_THE_ANSWER - ignore_schemas
    ):
        chat.use(name, None)
        for steps in (None, 3):
            reply = chat.ask(TOOL_FORMATS[name].write([("plan", arguments)]), steps, tools=tools)
            if reply.calls != [("plan", arguments)]:
                wrong[name, steps] = reply.calls or reply
    assert not wrong, "\n".join(map(str, wrong.items()))
