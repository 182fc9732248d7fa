"""/v1/responses."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat.parsers import Parsing, needs_parsing
from vllm_overlay_patches.parsers.stream_parity.answer import Answer
from vllm_overlay_patches.parsers.stream_parity.complete import complete_answer
from vllm_overlay_patches.parsers.stream_parity.handover import Handover, changed
from vllm_overlay_patches.parsers.stream_parity.response_items import ItemWriter, mark_if_partial
from vllm_overlay_patches.parsers.stream_parity.stream import ChoiceStream

_SERVING = "OpenAIServingResponses"


def parse_responses(target: Target) -> None:
    target.around(f"{_SERVING}._process_simple_streaming_events", _stream, watch=False, when=needs_parsing)
    target.around(f"{_SERVING}.responses_full_generator", _whole, watch=False, when=needs_parsing)


class _Streamed:
    """What a stream has sent. Its last event repeats all of that as a whole response."""

    def __init__(self) -> None:
        self.answer: Answer | None = None
        self.items: list[Any] | None = None


def _stream(
    proceed: Proceed[AsyncGenerator[Any, None]],
    serving: Any,
    request: Any,
    result_generator: AsyncGenerator[Any, None],
    context: Any,
    tokenizer: Any,
    _increment_sequence_number_and_return: Callable[[Any], Any],
) -> AsyncGenerator[Any, None]:
    if not needs_parsing(serving, request):
        return proceed()
    parsing = Parsing(serving, request, tokenizer)
    if not hasattr(context, "response_parser"):
        deltas = _deltas(parsing, parsing.new_parser(), context, result_generator)
        return _own_events(serving, parsing, context, deltas, _increment_sequence_number_and_return)
    context.response_parser = parsing.in_place_of(context.response_parser)
    deltas, current = _deltas(parsing, context.response_parser, context, result_generator), None

    async def contexts() -> AsyncIterator[Any]:
        nonlocal current
        async with contextlib.aclosing(deltas):
            async for delta in deltas:
                current = delta
                yield context

    context.response_parser = Handover(context.response_parser, lambda: current)
    return _with_partial_calls_marked(proceed(result_generator=contexts()))


async def _deltas(
    parsing: Parsing, parser: Any, context: Any, steps: AsyncGenerator[Any, None]
) -> AsyncGenerator[Answer, None]:
    stream = None
    async with contextlib.aclosing(steps):
        async for _ in steps:
            if (result := context.last_output) and result.outputs:
                stream = stream or ChoiceStream(parsing, parser, result.prompt_token_ids or [])
                deltas = stream.step(result.outputs[0])
                if stream.answer:
                    attached(context, _Streamed).answer = stream.answer
                for delta in deltas or [Answer()]:
                    yield delta


async def _own_events(
    serving: Any,
    parsing: Parsing,
    context: Any,
    deltas: AsyncGenerator[Answer, None],
    number: Callable[[Any], Any],
) -> AsyncGenerator[Any, None]:
    """These releases make their own parser inside the route, and the oldest cannot send several calls."""
    writer, request = ItemWriter(), parsing.request
    async with contextlib.aclosing(deltas):
        async for delta in deltas:
            output, logprobs = context.last_output.outputs[0], []
            serving._raise_if_error(output.finish_reason, request.request_id)
            if delta.content and request.is_include_output_logprobs():
                logprobs = serving._create_stream_response_logprobs(
                    output.token_ids, output.logprobs, parsing.tokenizer, request.top_logprobs
                )
            for event in writer.write(delta, logprobs):
                yield number(event)
    for event in writer.close():
        yield number(event)
    attached(context, _Streamed).items = writer.items


async def _with_partial_calls_marked(events: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    async with contextlib.aclosing(events):
        async for event in events:
            if event.type == "response.output_item.done":
                mark_if_partial(event.item)
            yield event


async def _whole(
    proceed: Proceed[Awaitable[Any]], serving: Any, request: Any, context: Any, tokenizer: Any
) -> Any:
    # The other contexts run tools inside the server, and parse each turn themselves.
    if not needs_parsing(serving, request) or type(context).__name__ != "SimpleContext":
        return await proceed()

    parsing = Parsing(serving, request, tokenizer)
    parser = parsing.in_place_of(getattr(context, "response_parser", None))

    def answer() -> Answer:
        if streamed := attached(context, _Streamed).answer:
            return streamed
        result = context.final_output
        return complete_answer(
            parsing, parser or parsing.new_parser(), result.prompt_token_ids or [], result.outputs[0]
        )

    def own_items(*arguments: Any, **keywords: Any) -> list[Any]:
        # With no parser, vLLM still logs the output and gives its logprobs.
        (message,) = changed(serving, parser=None)._make_response_output_items(*arguments, **keywords)
        items = attached(context, _Streamed).items
        items = ItemWriter.items_of(answer()) if items is None else items
        for item in items:
            if item.type == "message" and message.content:
                item.content[0].logprobs = message.content[0].logprobs
        return items

    if parser is not None:
        context.response_parser = Handover(parser, answer)
        response = await proceed()
    else:
        response = await proceed(serving=changed(serving, _make_response_output_items=own_items))
    for item in getattr(response, "output", ()):
        mark_if_partial(item)
    return response
