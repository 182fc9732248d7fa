"""Asks a dictated server for chat completions, and puts each reply together as a client does."""

import asyncio
import contextlib
import itertools
import json
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mistral_common

from vllm_overlay import Fault
from vllm_overlay_patches.fakes import dictated, require, web


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: list[tuple[str, Any]] = field(default_factory=list)
    """Each call's name and decoded arguments. Arguments that are not JSON stay text."""
    finish: str | None = None
    error: str | None = None

    def tidied(self) -> "Reply":
        """Decodes the arguments, and strips the spaces around the text."""
        calls = [(name, _decoded(arguments)) for name, arguments in self.calls]
        return Reply(self.reasoning.strip(), self.content.strip(), calls, self.finish, self.error)


def _decoded(arguments: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        return json.loads(arguments)
    return arguments


def tool(name: str, **properties: object) -> dict[str, Any]:
    """A property is a JSON schema, or just the name of a type."""
    schemas = {key: {"type": each} if isinstance(each, str) else each for key, each in properties.items()}
    return {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": schemas}},
    }


class Chat:
    """A server whose parsers can be changed between requests."""

    def __init__(self, folder: str, **model_options: Any) -> None:
        self.run = asyncio.new_event_loop().run_until_complete
        self.engine = self.run(self._start(folder, model_options))
        self.app: Any = None
        self.chunks: list[dict[str, Any]] = []
        """The JSON objects of the last reply."""
        self.cpu_seconds = 0.0
        """What the server spent on it."""

    @staticmethod
    async def _start(folder: str, model_options: dict[str, Any]) -> dictated.Engine:
        return dictated.Engine(folder, **model_options)

    def use(self, tool_parser: str = "", reasoning_parser: str = "") -> "Chat":
        self.app = self.run(self.engine.application(tool_parser, reasoning_parser))
        return self

    def ask(
        self, text: str, steps: int | Iterable[int] | None = None, prompt: str = "Go.", **body: Any
    ) -> Reply:
        """The model answers with `text`. `steps` has each step's size, or is None for a whole reply."""
        return self.ask_for_choices([text], steps, prompt, **body)[0]

    def ask_for_choices(
        self, texts: Sequence[str], steps: int | Iterable[int] | None, prompt: str = "Go.", **body: Any
    ) -> list[Reply]:
        self.engine.dictate(
            texts, itertools.cycle([steps or 10**6] if isinstance(steps, int | None) else steps)
        )
        body |= {"model": web.MODEL, "messages": [{"role": "user", "content": prompt}], "n": len(texts)}
        request = web.client_of(self.app).post(
            "/v1/chat/completions", json=body | {"stream": steps is not None}
        )
        began = time.process_time()
        lines = self.run(asyncio.wait_for(request, 600)).text.split("\n")
        self.cpu_seconds = time.process_time() - began
        self.chunks = [json.loads(text) for line in lines if (text := line.removeprefix("data: "))[:1] == "{"]
        return [_accumulated(self.chunks, index) for index in range(len(texts))]


def _accumulated(chunks: list[dict[str, Any]], index: int) -> Reply:
    reply, calls = Reply(), dict[int, tuple[str, str]]()
    for chunk in chunks:
        reply.error = reply.error or chunk.get("error", {}).get("message")
        for choice in (each for each in chunk.get("choices", ()) if each["index"] == index):
            message = choice.get("delta") or choice.get("message") or {}
            reply.reasoning += message.get("reasoning") or ""
            reply.content += message.get("content") or ""
            reply.finish = choice.get("finish_reason") or reply.finish
            for position, call in enumerate(message.get("tool_calls") or ()):
                name, arguments = calls.get(key := call.get("index", position), ("", ""))
                function = call.get("function") or {}
                calls[key] = (
                    name + (function.get("name") or ""),
                    arguments + (function.get("arguments") or ""),
                )
    reply.calls = [*calls.values()]
    return reply.tidied()


def small_chat(tool_parser: str = "", reasoning_parser: str = "", markers: Sequence[str] = ()) -> Chat:
    """Returns a server whose tokens are single bytes, but for `markers` and those of well-known models."""
    tags = ("think", "tool_call", "tool_response", "arg_key", "arg_value", "minimax:tool_call")
    usual = [f"<{slash}{tag}>" for tag in tags for slash in ("", "/")]
    folder = dictated.folder_with([*usual, "<|tool_call>", "<tool_call|>", "<|python_tag|>", *markers])
    return Chat(folder).use(tool_parser, reasoning_parser)


def mistral_chat() -> Chat:
    """Returns a server with Mistral's tool parser, and the Tekken tokenizer that `mistral_common` ships."""
    tekken = Path(mistral_common.__file__).with_name("data") / "tekken_240911.json"
    require(tekken.exists(), "Tekken tokenizer")
    folder = dictated.folder_with([])
    shutil.copy(tekken, Path(folder, "tekken.json"))
    return Chat(folder, tokenizer_mode="mistral", hf_overrides={"vocab_size": 2**17}).use("mistral")


def expect(
    chat: Chat, text: str, wanted: Reply, ways: Sequence[int | None] = (None, 1, 3, 500), **options: Any
) -> None:
    """Raises `Fault` unless the reply is as wanted in each way: whole, or streamed with that step size."""
    for steps in ways:
        if (reply := chat.ask(text, steps, **options)) != wanted:
            way = f"streamed in steps of {steps} tokens" if steps else "not streamed"
            raise Fault(f"{way}, the client gets {str(reply)[:400]}")
