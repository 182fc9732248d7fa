"""A dictated server with a real model's tokenizer, and the official SDKs as its clients."""

import itertools
import json
from pathlib import Path

import httpx2
from huggingface_hub import hf_hub_download

from tests.patches.parsers.formats import MARKERS
from vllm_overlay_patches.fakes import dictated, web
from vllm_overlay_patches.fakes.chat_replies import Chat, Reply

THINKING = {"thinking": True, "enable_thinking": True, "reasoning_effort": "high"}
"""The chat template arguments that turn reasoning on, for one model or another."""


def new_chat(model="HuggingFaceTB/SmolLM2-135M-Instruct", markers=MARKERS):
    return Chat(dictated.folder_with(markers, Path(hf_hub_download(model, "tokenizer.json"))))


def ask_through_an_sdk(chat, route, sample, steps, tools, choice="auto", limit=5000):
    """Returns the `Reply` that the SDK has accumulated. `choice` is "auto", "required" or a tool's name."""
    chat.engine.dictate([sample.text], itertools.cycle(steps or [10**6]))
    http = httpx2.AsyncClient(transport=httpx2.ASGITransport(chat.app))
    options = {"api_key": "none", "http_client": http, "max_retries": 0}
    functions = [each["function"] for each in tools]
    return chat.run(ROUTES[route](options, sample.prompt, functions, choice, limit, bool(steps))).tidied()


async def _chat(options, prompt, functions, choice, limit, is_streamed):
    import openai
    from openai.lib.streaming.chat import ChatCompletionStreamState

    is_named = choice not in ("auto", "required")
    completion = await openai.AsyncOpenAI(base_url="http://localhost/v1", **options).chat.completions.create(
        model=web.MODEL,
        messages=[{"role": "user", "content": prompt}],
        tools=[{"type": "function", "function": each} for each in functions],
        tool_choice={"type": "function", "function": {"name": choice}} if is_named else choice,
        max_tokens=limit,
        stream=is_streamed,
    )
    if is_streamed:
        state = ChatCompletionStreamState()
        async for chunk in completion:
            state.handle_chunk(chunk)
        completion = state.current_completion_snapshot
    message, calls = completion.choices[0].message, completion.choices[0].message.tool_calls or []
    assert len({call.id for call in calls} - {None}) == len(calls)
    calls = [(call.function.name, call.function.arguments) for call in calls]
    return Reply(
        getattr(message, "reasoning", None) or "",
        message.content or "",
        calls,
        completion.choices[0].finish_reason,
    )


async def _responses(options, prompt, functions, choice, limit, is_streamed):
    import openai

    responses = openai.AsyncOpenAI(base_url="http://localhost/v1", **options).responses
    request = {
        "model": web.MODEL,
        "input": prompt,
        "tools": [{"type": "function", "strict": False, **each} for each in functions],
        "tool_choice": choice if choice in ("auto", "required") else {"type": "function", "name": choice},
        "max_output_tokens": limit,
    }
    if not is_streamed:
        response = await responses.create(**request)
        return _reply_of(response.output, response.status)
    async with responses.stream(**request) as stream:
        events = [event async for event in stream]
    # A client may read the deltas, the finished items or the last event, so all three have to agree.
    reply = _reply_of([event.item for event in events if event.type == "response.output_item.done"], None)
    assert reply.tidied() == _reply_of(events[-1].response.output, None).tidied()
    deltas = {
        kind: "".join(event.delta for event in events if event.type == f"response.{kind}.delta")
        for kind in ("reasoning_text", "output_text", "function_call_arguments")
    }
    assert [*deltas.values()] == [reply.reasoning, reply.content, "".join(text for _, text in reply.calls)]
    reply.finish = events[-1].response.status
    return reply


def _reply_of(items, status):
    reply = Reply(finish=status)
    for item in items:
        if item.type == "function_call":
            reply.calls.append((item.name, item.arguments))
            assert item.status == "incomplete" or json.loads(item.arguments) is not None
        elif item.type == "reasoning":
            reply.reasoning += "".join(part.text for part in item.content)
        else:
            reply.content += "".join(part.text for part in item.content)
    return reply


async def _messages(options, prompt, functions, choice, limit, is_streamed):
    import anthropic

    messages = anthropic.AsyncAnthropic(base_url="http://localhost", **options).messages
    choices = {"auto": {"type": "auto"}, "required": {"type": "any"}}
    request = {
        "model": web.MODEL,
        "messages": [{"role": "user", "content": prompt}],
        "tools": [
            {"name": each["name"], "description": "A tool.", "input_schema": each["parameters"]}
            for each in functions
        ],
        "tool_choice": choices.get(choice, {"type": "tool", "name": choice}),
        "max_tokens": limit,
    }
    if is_streamed:
        async with messages.stream(**request) as stream:
            message = await stream.get_final_message()
    else:
        message = await messages.create(**request)
    return Reply(
        "".join(block.thinking for block in message.content if block.type == "thinking"),
        "".join(block.text for block in message.content if block.type == "text"),
        [(block.name, block.input) for block in message.content if block.type == "tool_use"],
        message.stop_reason,
    )


ROUTES = {"chat": _chat, "responses": _responses, "messages": _messages}
