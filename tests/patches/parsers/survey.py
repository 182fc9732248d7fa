"""Streams generated answers through every parser that the release registers."""

import random
from typing import NamedTuple

from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

from tests.patches.parsers import formats
from tests.patches.parsers.samples import TOOLS, Sample, sample, step_sizes
from tests.patches.parsers.servers import THINKING
from vllm_overlay_patches.fakes.chat_replies import Reply

_USUAL_PAIRS = [
    *(("hermes", "qwen3"), ("qwen3_coder", "qwen3"), ("glm47", "glm45"), ("deepseek_v31", "deepseek_r1")),
    *(
        ("deepseek_v32", "deepseek_v3"),
        ("kimi_k2", "kimi_k2"),
        ("gemma4", "gemma4"),
        ("minimax_m2", "minimax_m2"),
    ),
]


class Trial(NamedTuple):
    sample: Sample
    steps: list
    whole: Reply
    streamed: Reply


def parser_pairs():
    """Returns the tool parser and the reasoning parser of each server. A new parser needs a format."""
    tool_parsers = sorted({*ToolParserManager.list_registered()} - formats.TOOL_PARSERS_WITHOUT_SAMPLES)
    reasoning_parsers = sorted(
        {*ReasoningParserManager.list_registered()} - formats.REASONING_PARSERS_WITHOUT_SAMPLES
    )
    assert {*tool_parsers} <= {*formats.TOOL_FORMATS} and {*reasoning_parsers} <= {*formats.THOUGHT_FORMATS}
    # Inkling's content has markup too, which only its tool parser removes.
    alone = [(name if name == "inkling" else "", name) for name in reasoning_parsers]
    return [*((name, "") for name in tool_parsers), *alone, *_USUAL_PAIRS]


def trials(chat, tool_parser, reasoning_parser, count):
    chat.use(tool_parser, reasoning_parser)
    for seed in range(count):
        rng = random.Random(f"{tool_parser}+{reasoning_parser} {seed}")
        answer, steps = sample(rng, tool_parser, reasoning_parser, is_long=seed % 2), step_sizes(rng)
        body = {"chat_template_kwargs": THINKING, **({"tools": TOOLS} if tool_parser else {})}
        if rng.random() < 0.3:
            body["stop"] = ["NEVER WRITTEN"]
        yield Trial(
            answer, steps, *(chat.ask(answer.text, each, answer.prompt, **body) for each in (None, steps))
        )
