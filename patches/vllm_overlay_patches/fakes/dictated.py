"""vLLM's real routes, `AsyncLLM` and detokenizer, over an engine that returns the tokens that it is given."""

import asyncio
import json
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from vllm.config import DeviceConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason, async_llm

from vllm_overlay_patches.fakes import model, web

_CONTEXT_LENGTH = 300_000
_TEMPLATE = "{% for each in messages %}{{ each.content }}{% endfor %}"


def folder_with(markers: Sequence[str], tokenizer_file: Path | None = None) -> str:
    """Returns a model folder in whose tokenizer each marker is a token. The prompt is just the messages."""
    source, folder = Path(model.model_folder()), Path(tempfile.mkdtemp(prefix="dictated-model-"))
    tokenizer = json.loads((tokenizer_file or source / "tokenizer.json").read_text())
    added = {each["content"]: each for each in tokenizer["added_tokens"]}
    size = 1 + max(*tokenizer["model"]["vocab"].values(), *(each["id"] for each in added.values()))
    for marker in ("<|stop|>", *markers):
        if marker not in added:
            added[marker], size = {**tokenizer["added_tokens"][0], "id": size, "content": marker}, size + 1
        added[marker]["special"] = marker == "<|stop|>"
    stop = added["<|stop|>"]["id"]
    changes: dict[str, dict[str, object]] = {
        "tokenizer.json": tokenizer | {"added_tokens": [*added.values()]},
        "tokenizer_config.json": {"chat_template": _TEMPLATE},
        "config.json": {"vocab_size": size, "max_position_embeddings": _CONTEXT_LENGTH, "eos_token_id": stop},
    }
    for name, changed in changes.items():
        (folder / name).write_text(json.dumps(json.loads((source / name).read_text()) | changed))
    return str(folder)


class Engine:
    """Takes the place of vLLM's client of EngineCore."""

    def __init__(self, folder: str, **model_options: Any) -> None:
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self.engine_ranks_managed, self.engine_status = [0], {"status": "healthy"}
        self._answers: deque[tuple[list[int], Iterator[int]]] = deque()
        self._steps: dict[str, Iterator[Any]] = {}
        self.last_params: Any = None
        self._has_work = asyncio.Event()
        config = VllmConfig(
            model_config=ModelConfig(
                model=folder, served_model_name=web.MODEL, enforce_eager=True, **model_options
            ),
            device_config=DeviceConfig("cpu"),
            scheduler_config=SchedulerConfig(
                _CONTEXT_LENGTH, is_encoder_decoder=False, async_scheduling=False
            ),
        )
        with mock.patch.object(async_llm.EngineCoreClient, "make_async_mp_client", return_value=self):
            self.front_end = async_llm.AsyncLLM(config, None, False)
        self.tokenizer = self.front_end.renderer.tokenizer

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def dictate(self, texts: Sequence[str], step_sizes: Iterator[int]) -> None:
        """Sets the answer of each choice of the next request, and how many tokens each step returns."""
        self._answers = deque(
            ([*self.encode(text), self.tokenizer.eos_token_id], step_sizes) for text in texts
        )

    async def application(self, tool_parser: str = "", reasoning_parser: str = "") -> Any:
        """Returns an ASGI application. Some releases keep the parsers in a global, so use one at a time."""
        flags = ("--enable-auto-tool-choice", "--tool-call-parser", tool_parser) if tool_parser else ()
        arguments = web.arguments_of(*flags)
        for owner in (arguments, self.front_end.vllm_config):
            owner.structured_outputs_config.reasoning_parser = reasoning_parser
        return await web.application(self.front_end, arguments)

    async def get_supported_tasks_async(self) -> tuple[str, ...]:
        return ("generate",)

    async def add_request_async(self, request: Any) -> None:
        self.last_params = request.sampling_params
        self._steps[request.request_id] = _steps(request, *self._answers.popleft())
        self._has_work.set()

    async def abort_requests_async(self, request_ids: list[str]) -> None:
        for request_id in request_ids:
            self._steps.pop(request_id, None)

    async def get_output_async(self) -> Any:
        # vLLM merges the outputs that a route has not yet taken, which would change the steps.
        states = self.front_end.output_processor.request_states
        while any(state.queue.output is not None for state in states.values()):
            await asyncio.sleep(0)
        while not self._steps:
            self._has_work.clear()
            await self._has_work.wait()
        outputs = [next(steps) for steps in self._steps.values()]
        await self.abort_requests_async([each.request_id for each in outputs if each.finished])
        return EngineCoreOutputs(outputs=outputs)

    def shutdown(self, *_: object, **__: object) -> None:
        shutil.rmtree(self.front_end.model_config.model, ignore_errors=True)


def _steps(request: Any, tokens: list[int], sizes: Iterator[int]) -> Iterator[Any]:
    limit, start = request.sampling_params.max_tokens, 0
    while (end := start + next(sizes)) < min(limit, len(tokens)):
        yield EngineCoreOutput(request.request_id, tokens[start:end])
        start = end
    reason = FinishReason.STOP if len(tokens) <= limit else FinishReason.LENGTH
    yield EngineCoreOutput(request.request_id, tokens[start:limit], finish_reason=reason)
