"""Tool calls from a real model, with n-gram speculative decoding."""

import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

pytestmark = pytest.mark.releases("0.26")
TEXT = '[book(city="Oban", nights=2), book(city="Oban", nights=3)]'
CALLS = [("book", {"city": "Oban", "nights": nights}) for nights in (2, 3)]
PROPERTIES = {"city": {"type": "string"}, "nights": {"type": "integer"}}
REQUEST = {
    "tools": [{"type": "function", "function": {"name": "book", "parameters": {"properties": PROPERTIES}}}],
    # This model knows no tools, so a grammar makes it repeat the prompt, from which the drafts come.
    "structured_outputs": {"choice": [TEXT]},
    "max_tokens": 80,
}


def calls_in(choice):
    return [
        (each.function.name, json.loads(each.function.arguments)) for each in choice.message.tool_calls or ()
    ]


def test_calls_arrive_whole_when_drafts_are_accepted(smollm):
    prompt, state, step_sizes = f"Repeat this exactly: {TEXT}", ChatCompletionStreamState(), []
    for chunk in smollm.overlay.chat(prompt, stream=True, **REQUEST):
        step_sizes += [len(getattr(choice, "token_ids", None) or ()) for choice in chunk.choices]
        state.handle_chunk(chunk)
    assert max(step_sizes) > 2
    for choice in (
        state.current_completion_snapshot.choices[0],
        smollm.overlay.chat(prompt, **REQUEST).choices[0],
    ):
        assert (calls_in(choice), choice.finish_reason) == (CALLS, "tool_calls")
