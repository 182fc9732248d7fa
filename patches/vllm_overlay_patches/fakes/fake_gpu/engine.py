"""vLLM's engine in this process on the fake GPU, stepped by hand and compared with one plain prefill."""

import contextlib
import importlib
import math
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from vllm import EngineArgs, PoolingParams, SamplingParams
from vllm.config import PoolerConfig
from vllm.v1.engine.llm_engine import LLMEngine

from vllm_overlay import Fault
from vllm_overlay.modules import locate
from vllm_overlay.versions import among, vllm_version
from vllm_overlay_patches.compat import runners
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.fakes import require
from vllm_overlay_patches.fakes.fake_gpu import models, worker
from vllm_overlay_patches.fakes.fake_gpu.copies import copies

DRAFT = 300
"""The one token that a drafter proposes. A request that allows only this token accepts every draft."""
TOLERANCE = 0.1
"""In nats. Rounding in float16 is mostly below 0.01, and reaches 0.06 for a first token."""
_LARGEST_GRAPH = 12
_MOST_STEPS = 200
_SLOW_IMPORTS = (
    runners.V1_MODULE,
    runners.V2_MODULE,
    "vllm.v1.engine.core",
    "vllm.v1.attention.backends.triton_attn",
    "vllm.v1.spec_decode.ngram_proposer",
    "vllm.model_executor.models.qwen3_5",
    "vllm.model_executor.models.granitemoehybrid",
    "transformers.models.granitemoehybrid.configuration_granitemoehybrid",
)

OPTIONS: dict[str, Any] = {
    "worker_cls": f"{worker.__name__}.Worker",
    "load_format": worker.SEEDED_WEIGHTS,
    "dtype": "float16",
    "attention_backend": "TRITON_ATTN",
    "additional_config": {"gdn_prefill_backend": "triton"},
    "language_model_only": True,
    "max_model_len": 128,
    "max_num_seqs": 3,
    "max_num_batched_tokens": 128,
    "num_gpu_blocks_override": 64,
    "enable_prefix_caching": False,
}


def text(length: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(1, 250), k=length)


@dataclass
class Reply:
    name: str
    prompt: list[int]
    adapter: Any = None
    output: Any = None
    """vLLM's latest RequestOutput, which holds all that has been generated."""

    @property
    def tokens(self) -> list[int]:
        return list(self.output.outputs[0].token_ids) if self.output else []


class Engine:
    def __init__(
        self, kind: str, runner: str = "", drafter: str = "", late_copies: bool = False, **options: Any
    ) -> None:
        """`runner` is "V1" or "V2", and by default vLLM's choice. A drafter proposes two tokens."""
        require(locate("vllm.v1.worker.gpu.model_states"), "worker that the fake GPU can run")
        require(kind != "gdn" or not among(vllm_version(), "0.34"), "Qwen3.5 that runs without FlashInfer")
        if runner:
            require(locate(runners.V1_MODULE if runner == "V1" else runners.V2_MODULE), f"{runner} runner")
            require(runner == "V1" or _v2_runs(kind), "V2 runner for hybrids")
            os.environ["VLLM_USE_V2_MODEL_RUNNER"] = str(int(runner == "V2"))
        self.ngram_drafts: list[int] = [DRAFT, DRAFT]
        """What the V1 runner's n-gram drafter proposes next, for every request."""
        if kind == "embedding":
            options |= {
                "runner": "pooling",
                "convert": "embed",
                "pooler_config": PoolerConfig(task="token_embed"),
            }
        if drafter:
            options["speculative_config"] = self._speculation(drafter)
        sizes = [3, 6, 9, _LARGEST_GRAPH] if drafter else [1, 2, 3, _LARGEST_GRAPH]
        options.setdefault("compilation_config", {"cudagraph_capture_sizes": sizes, "custom_ops": ["none"]})
        arguments = EngineArgs(model=models.folder(kind), skip_tokenizer_init=True, **OPTIONS | options)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        self._engine = LLMEngine.from_engine_args(arguments)
        self.core = self._engine.engine_core.engine_core
        self.runner = self.core.model_executor.driver_worker.worker.model_runner
        self._replies: dict[str, Reply] = {}
        self.let_copies_land_late(late_copies)

    def let_copies_land_late(self, late: bool) -> None:
        copies.land_late = late and self.core.vllm_config.scheduler_config.async_scheduling

    def _speculation(self, method: str) -> dict[str, Any]:
        settings: dict[str, Any] = {"method": method, "num_speculative_tokens": 2}
        if method == "ngram":
            if locate(runners.V1_MODULE):
                proposer = importlib.import_module("vllm.v1.spec_decode.ngram_proposer").NgramProposer
                proposer.propose = self._propose
            return settings | {"prompt_lookup_max": 2}
        head = models.import_architecture("Qwen3_5MTP")
        head.compute_logits = _always_the_draft
        return settings

    def _propose(self, *args: Any, **_: object) -> list[list[int]]:
        sampled = next(each for each in args if isinstance(each, list))
        return [list(self.ngram_drafts) if tokens else [] for tokens in sampled]

    def add(
        self,
        prompt: Sequence[int],
        tokens: int = 4,
        only: int | None = None,
        adapter: Any = None,
        **sampling: Any,
    ) -> Reply:
        """`only` is the one token that the request may generate. That does not change its logprob."""
        allowed = None if only is None else [only]
        sampling = {"temperature": 0, "logprobs": 0, "ignore_eos": True, "detokenize": False} | sampling
        return self._add(
            list(prompt), SamplingParams(max_tokens=tokens, allowed_token_ids=allowed, **sampling), adapter
        )

    def embed_tokens(self, prompt: list[int]) -> torch.Tensor:
        reply = self._add(prompt, PoolingParams(task="token_embed"))
        self.finish()
        return reply.output.outputs.data

    def _add(self, prompt: list[int], params: object, adapter: Any = None) -> Reply:
        reply = Reply(str(len(self._replies)), prompt, adapter)
        self._engine.add_request(reply.name, {"prompt_token_ids": prompt}, params, lora_request=adapter)
        self._replies[reply.name] = reply
        return reply

    def step(self, count: int = 1) -> None:
        for _ in range(count):
            for output in self._engine.step():
                self._replies[output.request_id].output = output

    def finish(self) -> None:
        for _ in range(_MOST_STEPS):
            if not self._engine.has_unfinished_requests():
                return
            self.step()
        raise TimeoutError(f"the requests have not ended after {_MOST_STEPS} steps")

    def score(self, tokens: list[int], adapter: Any = None) -> list[float]:
        """Returns the logprob of each token after the first, from a prefill too long for a CUDA graph."""
        reply = self.add(
            [*tokens, *text(max(0, _LARGEST_GRAPH + 1 - len(tokens)))], 1, None, adapter, prompt_logprobs=0
        )
        self.finish()
        return logprobs_of(tokens[1:], reply.output.prompt_logprobs[1:])

    def error_of(self, reply: Reply) -> float:
        self.finish()
        if reply.output.outputs[0].finish_reason == "error":
            return math.inf
        expected = self.score(reply.prompt + reply.tokens, reply.adapter)
        served = logprobs_of(reply.tokens, reply.output.outputs[0].logprobs)
        if reply.output.prompt_logprobs:
            served[:0] = logprobs_of(reply.prompt[1:], reply.output.prompt_logprobs[1:])
        return float((torch.tensor(served) - torch.tensor(expected[-len(served) :])).abs().max())

    def require_right(self, *replies: Reply) -> None:
        for reply in replies:
            if not (error := self.error_of(reply)) < TOLERANCE:
                raise Fault(
                    f"the logprobs for a {len(reply.prompt)}-token prompt are off by {error:.2f} nats"
                )


def _v2_runs(kind: str) -> bool:
    if kind in models.ATTENTION_ONLY:
        return True
    module = "vllm.v1.worker.gpu.model_states.mamba_hybrid"
    if not locate(module) or '"hybrid/mamba models"' in source_of("vllm.config.vllm"):
        return False
    # At first it did not pass on the lengths that Mamba2's metadata builder asserts.
    return kind != "mamba2" or "seq_lens_cpu_upper_bound=" in source_of(module)


def logprobs_of(tokens: list[int], rows: Sequence[dict[int, Any]]) -> list[float]:
    return [row[token].logprob for token, row in zip(tokens, rows, strict=False)]


def _always_the_draft(head: Any, hidden_states: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
    logits = hidden_states.new_zeros(len(hidden_states), head.config.vocab_size)
    logits[:, DRAFT] = 100
    return logits


def import_ahead() -> None:
    """Imports what each case would otherwise import in its own process."""
    for module in _SLOW_IMPORTS:
        with contextlib.suppress(ImportError):  # it is not in this release
            importlib.import_module(module)
