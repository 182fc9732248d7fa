"""/v1/chat/completions, and the routes that are built on it, such as /v1/messages."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from dataclasses import replace
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.parsers import (
    Parsing,
    has_unified_parsers,
    needs_parsing,
    only_serialises_chunks,
    reads_harmony_once_a_step,
    uses_parsers,
)
from vllm_overlay_patches.parsers.stream_parity.answer import Answer
from vllm_overlay_patches.parsers.stream_parity.complete import complete_answer, finish_reason
from vllm_overlay_patches.parsers.stream_parity.finish_reasons import (
    reply_keeping_length_reason,
    stream_keeping_length_reason,
    with_finish_reason,
)
from vllm_overlay_patches.parsers.stream_parity.handover import Handover, InlineHandover, ParserClass, changed
from vllm_overlay_patches.parsers.stream_parity.harmony import split_at_markers
from vllm_overlay_patches.parsers.stream_parity.stream import ChoiceStream

_STREAM = "OpenAIServingChat.chat_completion_stream_generator"


def parse_chat_completions(target: Target) -> None:
    stream = f"{_STREAM}_raw" if only_serialises_chunks(target.get(_STREAM)) else _STREAM
    target.around(stream, _stream, watch=False, when=uses_parsers)
    target.around("OpenAIServingChat.chat_completion_full_generator", _whole, watch=False, when=uses_parsers)


def _stream(
    proceed: Proceed[AsyncGenerator[Any, None]],
    serving: Any,
    request: Any,
    result_generator: AsyncGenerator[Any, None],
    tokenizer: Any,
    reasoning_parser: Any = None,
) -> AsyncGenerator[Any, None]:
    if not needs_parsing(serving, request):
        if reads_harmony_once_a_step(serving):
            result_generator = split_at_markers(result_generator, tokenizer)
        if request.tools:
            return stream_keeping_length_reason(proceed, result_generator)
        return proceed(result_generator=result_generator)
    reply = _StreamedReply(Parsing(serving, request, tokenizer))
    results = reply.parsed(result_generator)
    if has_unified_parsers():
        parsers = iter(reply.parsers)
        parser_cls = ParserClass(serving.parser_cls, lambda: Handover(next(parsers), reply.current_delta))
        return reply.finished(
            proceed(serving=changed(serving, parser_cls=parser_cls), result_generator=results)
        )
    # With tool_choice "none" the route calls no tool parser, and sends whatever delta the handover gives it.
    handover = InlineHandover(reply.current_delta)
    chunks = proceed(
        serving=changed(serving, tool_parser=None, parser_cls=ParserClass(None, lambda: handover)),
        request=request.model_copy(update={"tool_choice": "none"}),
        result_generator=results,
        reasoning_parser=handover,
    )
    return reply.finished(chunks)


class _StreamedReply:
    """Parses each output just before the route turns it into a chunk."""

    def __init__(self, parsing: Parsing) -> None:
        self._parsing = parsing
        self.parsers = [parsing.new_parser() for _ in range(parsing.request.n or 1)]
        self._streams: dict[int, ChoiceStream] = {}
        self._delta: Answer | None = None
        self._finish_reason: str | None = None

    def current_delta(self) -> Answer | None:
        return self._delta

    async def parsed(self, results: AsyncGenerator[Any, None]) -> AsyncIterator[Any]:
        async with contextlib.aclosing(results):
            async for result in results:
                if not result.outputs:
                    yield result
                for output in result.outputs:
                    if (stream := self._streams.get(output.index)) is None:
                        parser, prompt = self.parsers[output.index], result.prompt_token_ids or []
                        stream = self._streams[output.index] = ChoiceStream(self._parsing, parser, prompt)
                    if stream.answer:
                        continue
                    deltas = stream.step(output)
                    for self._delta in deltas[:-1]:
                        empty = replace(output, text="", token_ids=[], logprobs=[], finish_reason=None)
                        yield changed(result, outputs=[empty])
                    self._delta, self._finish_reason = deltas[-1] if deltas else None, stream.finish_reason
                    yield result if len(result.outputs) == 1 else changed(result, outputs=[output])
                    self._finish_reason = None

    async def finished(self, chunks: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        """Gives each choice's last chunk its finish reason."""
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield with_finish_reason(chunk, self._finish_reason) if self._finish_reason else chunk


async def _whole(
    proceed: Proceed[Awaitable[Any]],
    serving: Any,
    request: Any,
    result_generator: AsyncIterator[Any],
    tokenizer: Any,
    reasoning_parser: Any = None,
    parser: Any = None,
) -> Any:
    if not needs_parsing(serving, request):
        return await (reply_keeping_length_reason(proceed, result_generator) if request.tools else proceed())
    parsing, finish_reasons = Parsing(serving, request, tokenizer), list[str]()
    last_result: Any = None

    async def results() -> AsyncIterator[Any]:
        nonlocal last_result
        async for last_result in result_generator:
            yield last_result

    def next_answer(parser: Any) -> Answer:
        output = last_result.outputs[len(finish_reasons)]
        answer = complete_answer(parsing, parser, last_result.prompt_token_ids or [], output)
        finish_reasons.append(finish_reason(parsing, output, answer))
        return answer

    def handing_over(parser: Any) -> Handover:
        return Handover(parser, lambda: next_answer(parser))

    if has_unified_parsers():
        # The route asks the same parser for the number of reasoning tokens, so that one has to do the parse.
        parser_cls = ParserClass(serving.parser_cls, lambda: handing_over(parsing.new_parser()))
        serving = changed(serving, parser_cls=parser_cls)
        parser = parsing.in_place_of(parser)
        response = await proceed(serving=serving, result_generator=results(), parser=handing_over(parser))
    else:
        inline = InlineHandover(lambda: next_answer(parsing.new_parser()))
        response = await proceed(
            serving=changed(serving, _parse_tool_calls_from_content=inline.parse_tool_calls),
            # For a named tool the route asserts that there is a call, which a cut-off answer may lack.
            request=request.model_copy(update={"tool_choice": "required"}) if parsing.named_tool else request,
            result_generator=results(),
            reasoning_parser=inline,
        )
    for choice, reason in zip(getattr(response, "choices", ()), finish_reasons, strict=False):
        choice.finish_reason = reason
    return response
