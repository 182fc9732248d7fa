"""Finds where a finished answer's reasoning ends, since vLLM applies a grammar only from there on."""

import bisect
import importlib
from typing import Any


def parser_for(config: Any, tokenizer: Any, options: dict[str, Any]) -> Any:
    """Returns the reasoning parser as EngineCore would make it, or None if the grammar covers every token."""
    if not config.reasoning_parser or getattr(config, "enable_in_reasoning", False):
        return None
    parsers = importlib.import_module("vllm.reasoning").ReasoningParserManager
    if config.reasoning_parser not in parsers.list_registered():  # an offline engine loads no plugin here
        parsers.import_reasoning_parser(config.reasoning_parser_plugin)
    return parsers.get_reasoning_parser(config.reasoning_parser)(tokenizer=tokenizer, **options)


def length_of(parser: Any, prompt: list[int], output: list[int], has_ended: bool | None) -> int:
    """Returns how many output tokens are reasoning. `has_ended` is the request's `reasoning_ended`."""
    if has_ended or (has_ended is None and parser.is_reasoning_end(prompt)):
        return 0
    if not output or not parser.is_reasoning_end(prompt + output):
        return len(output)
    counts = range(1, len(output))
    return 1 + bisect.bisect_left(
        counts, True, key=lambda count: parser.is_reasoning_end(prompt + output[:count])
    )
