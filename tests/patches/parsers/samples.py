"""Generates answers for a parser, with the calls, reasoning and content that they hold."""

from typing import NamedTuple

from tests.patches.parsers.formats import THOUGHT_FORMATS, TOOL_FORMATS
from vllm_overlay_patches.fakes.chat_replies import tool

_OPTIONAL_TEXT = {"anyOf": [{"type": "string"}, {"type": "null"}]}
_RANGE = {"from": {"type": "integer"}, "to": {"type": "array", "items": {"type": "integer"}}}
_FILTERS = {
    "type": "object",
    "properties": {"range": {"type": "object", "properties": _RANGE}, "like": {"type": "string"}},
}
TOOLS = [
    tool("get_time"),
    tool("book_room", city="string", nights="integer", is_refundable="boolean"),
    tool("write_file", path="string", text="string", summary=_OPTIONAL_TEXT),
    tool("run_query", columns={"type": "array", "items": {"type": "string"}}, filters=_FILTERS),
]
_WORDS = ["the", "harbour", "lights", "were", "on", "at", "9.30,", "so", "we", "left."]
_AWKWARD = [
    '"quoted"',
    "it's",
    "naïve",
    "東京",
    "🙂",
    "C:\\temp",
    "{x}",
    "a[0]",
    "<b>bold</b>",
    "x < y",
    "&",
    "\n",
]


class Sample(NamedTuple):
    text: str
    prompt: str
    calls: list
    reasoning: str
    content: str


def words(rng, count, vocabulary=(*_WORDS, *_AWKWARD)):
    return f"So {' '.join(rng.choices(vocabulary, k=count))} then."


def call(rng, is_long):
    def text():
        return words(rng, rng.randint(70, 110) if is_long else rng.randint(0, 6))

    arguments = {
        "write_file": {"path": "notes/a.txt", "text": text(), "summary": text()},
        "run_query": {
            "columns": ["id", text()],
            "filters": {"range": {"from": 1, "to": [2, 3]}, "like": text()},
        },
        "book_room": {"city": text(), "nights": rng.randint(1, 30), "is_refundable": rng.random() < 0.5},
        "get_time": {},
    }
    name = rng.choice([*arguments][: 3 if is_long else 4])
    return name, arguments[name]


def sample(rng, tool_parser, reasoning_parser, is_long):
    calls, reasoning, prompt = [], "", "Go."
    text = content = words(rng, rng.randint(1, 60 if is_long else 8))
    if (form := TOOL_FORMATS.get(tool_parser)) and (is_long or rng.random() < 0.85):
        calls = [
            call(rng, is_long and rng.random() < 0.7)
            for _ in range(rng.randint(1, 3 if form.takes_several else 1))
        ]
        content = content if form.takes_prose and rng.random() < 0.5 else ""
        text = content + form.write(calls)
    if thought := THOUGHT_FORMATS.get(reasoning_parser):
        reasoning = words(rng, rng.randint(1, 60 if is_long else 8))
        text, prompt = thought.write(reasoning, text), prompt + thought.prompt
    return Sample(text, prompt, calls, reasoning, content)


def step_sizes(rng):
    largest = rng.choice([1, 3, 5, 5, 12, 64])
    return [rng.randint(1, largest) for _ in range(50)]
