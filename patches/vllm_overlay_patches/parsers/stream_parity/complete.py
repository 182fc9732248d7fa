"""Decides what a finished answer consists of. A streamed reply and a whole one both end up with this."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from vllm_overlay_patches.compat.parsers import Parsing, call_openings, end_of_reasoning
from vllm_overlay_patches.parsers.stream_parity.answer import Answer, Call
from vllm_overlay_patches.parsers.stream_parity.arguments import are_complete
from vllm_overlay_patches.parsers.stream_parity.feeding import Feeder


def complete_answer(
    parsing: Parsing, parser: Any, prompt: list[int], output: Any, streamed: Answer | None = None
) -> Answer:
    """Returns vLLM's complete parse of a `CompletionOutput`, corrected where it is known to mislead.

    `streamed` is what the streaming parser has reported. A correction that needs it runs that parser itself.
    """

    def as_streamed() -> Answer:
        return streamed or _streamed(parsing, prompt, output.text, output.token_ids)

    try:
        answer = _parsed(parsing, parser, prompt, output)
    except Exception:
        # Mistral's complete parse, for one, raises for a call that prose follows, which its stream can read.
        answer = as_streamed()
        openings = max(map(output.text.count, call_openings(parser)), default=0)
        if not _can_be_run(answer.calls) or len(answer.calls) < openings:
            raise
    if parsing.tools and (answer.calls or _may_name_a_tool(parsing, output.text)):
        if output.finish_reason != "stop" or _stops_in_a_call(parsing, prompt, output, answer):
            answer = _as_far_as_it_goes(answer, as_streamed())
        else:
            if parsing.is_auto and answer.reasoning and not answer.content.strip() and not answer.calls:
                answer.calls = _calls_that_end_the_reasoning(parsing, answer.reasoning)
            answer = _with_valid_calls(answer, as_streamed)
    calls = [replace(call, id=call.id or parsing.new_call_id(call.name, call.index)) for call in answer.calls]
    return Answer(answer.reasoning if parsing.includes_reasoning else "", answer.content, calls)


def finish_reason(parsing: Parsing, output: Any, answer: Answer) -> str:
    """It is `tool_calls` only if the model stopped by itself and every call can be run."""
    if output.finish_reason != "stop" or parsing.named_tool or not answer.calls:
        return str(output.finish_reason or "stop")
    return "tool_calls" if all(are_complete(call.arguments) for call in answer.calls) else "stop"


def _parsed(parsing: Parsing, parser: Any, prompt: list[int], output: Any) -> Answer:
    def parse_with(parser: Any) -> Answer:
        reasoning, content, calls = parsing.parse(parser, prompt, output)
        numbered = [Call(index, each.name, each.arguments, each.id) for index, each in enumerate(calls or ())]
        return Answer(reasoning or "", content or "", numbered)

    answer = parse_with(parser)
    is_unmarked = answer.reasoning and output.text.lstrip().startswith(answer.reasoning.strip())
    if is_unmarked and end_of_reasoning(parser) not in output.text:
        # Unlike a stream, many complete parses do not know that the prompt has closed the reasoning.
        parser = parsing.new_parser()
        if parser.is_reasoning_end(prompt):
            parser._reasoning_parser = None
            return parse_with(parser)
    return answer


def _may_name_a_tool(parsing: Parsing, text: str) -> bool:
    """In a call, markup touches the name. Most answers without one thus need no second look."""
    names = "|".join(re.escape(name) for name in parsing.tools if name in text)
    return bool(names) and re.search(rf"(?<![\w `])(?:{names})(?![\w `])", text) is not None


def _streamed(parsing: Parsing, prompt: list[int], text: str, token_ids: Sequence[int]) -> Answer:
    feeder = Feeder(parsing, parsing.new_parser(), prompt)
    feeder.feed(text, token_ids, is_last=True)
    return feeder.reported


def _stops_in_a_call(parsing: Parsing, prompt: list[int], output: Any, parsed: Answer) -> bool:
    """A stop string may be the marker that closes a call, or may happen to occur in an argument."""
    if not parsed.calls or not isinstance(output.stop_reason, str):
        return False
    text = output.text.removesuffix(output.stop_reason) + output.stop_reason
    calls = _streamed(parsing, prompt, text, output.token_ids).calls
    return bool(calls) and not are_complete(calls[-1].arguments)


def _as_far_as_it_goes(parsed: Answer, streamed: Answer) -> Answer:
    """A complete parse closes a call that was cut off, or finds no calls at all.

    Only the streaming parser shows whether the model closed its last call. If not, that call keeps the
    unfinished JSON that a stream has, which no client can take for complete.
    """
    calls, last = [], max(len(parsed.calls), len(streamed.calls)) - 1
    for index, (whole, seen) in enumerate(zip_longest(parsed.calls, streamed.calls)):
        if whole and (index < last or (seen and are_complete(seen.arguments))):
            calls.append(whole)
        elif seen and seen.name and seen.arguments.strip():
            calls.append(seen)
    content = streamed.content if streamed.calls and not parsed.calls else parsed.content
    return Answer(parsed.reasoning, content if content.strip() else "", calls)


def _calls_that_end_the_reasoning(parsing: Parsing, reasoning: str) -> list[Call]:
    """If the model has written anything after a call in its reasoning, it may only have thought about it."""
    if not reasoning.rstrip().endswith(">"):
        return []
    found = parsing.new_parser().tool_parser.extract_tool_calls(reasoning, request=parsing.request)
    calls = [
        Call(index, each.function.name, each.function.arguments, each.id)
        for index, each in enumerate(found.tool_calls if found.tools_called else ())
    ]
    return calls if _can_be_run(calls) and all(call.name in parsing.tools for call in calls) else []


def _with_valid_calls(parsed: Answer, as_streamed: Callable[[], Answer]) -> Answer:
    """Where only the streaming parser can read the calls, a whole reply gets those too."""
    for call in parsed.calls:
        call.arguments = call.arguments if call.arguments.strip() else "{}"
    if _can_be_run(parsed.calls):
        return parsed
    streamed = as_streamed()
    if not _can_be_run(streamed.calls):
        return parsed
    return Answer(parsed.reasoning, streamed.content if streamed.content.strip() else "", streamed.calls)


def _can_be_run(calls: list[Call]) -> bool:
    return bool(calls) and all(call.name and are_complete(call.arguments) for call in calls)
