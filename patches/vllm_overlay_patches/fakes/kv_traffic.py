"""Sends prompts with shared prefixes through the real scheduler, and records each Mamba state's position."""

import random

from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.request import Request

from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.fakes.engine import call_with_known, runner_output
from vllm_overlay_patches.fakes.kv_engine import Engine

_MOST_STEPS = 20_000


class Traffic:
    """A worker leaves a request's state in the block that holds the last token of its step."""

    def __init__(self, engine: Engine) -> None:
        self.hits: list[tuple[int, int | None]] = []
        """Where each hit resumed, and after how many tokens the state that it found was saved."""
        self.overlong_hits: list[tuple[int, int]] = []
        """Where a request resumed, and up to which token one of its groups was given shared blocks."""
        self.steps: list[dict[str, int]] = []
        self._engine, self._scheduler = engine, engine.new_scheduler()
        specs = [kv.all_specs_in(group)[0] for group in engine.cache.kv_cache_groups]
        self._group = next(index for index, spec in enumerate(specs) if kv.is_recurrent(spec))
        self._blocks = [spec.block_size for spec in specs]
        self._saved_after: dict[int, int | None] = {}
        self._requests = 0
        kv_cache_utils.init_none_hash(sha256)
        lookahead = getattr(engine.config, "num_hash_lookahead_tokens", 0)
        self._hasher = kv_cache_utils.get_request_block_hasher(
            engine.block_sizes()[1], sha256, *([lookahead] if lookahead else [])
        )

    @property
    def wrong_hits(self) -> list[tuple[int, int | None]]:
        return [hit for hit in self.hits if hit[0] != hit[1]]

    def run(self, documents: int, at_once: int = 1, seed: int = 0) -> "Traffic":
        """Holds conversations, in which each prompt is all or part of the last one, and then more."""
        rng = random.Random(seed)
        for first in range(0, documents, at_once):
            prompts = [[first + each] * rng.randrange(2000, 10000) for each in range(at_once)]
            self.serve(prompts)
            for kept in (1, 1, 1, 0.75, 0.5):
                prompts = [
                    prompt[: int(len(prompt) * kept)]
                    + [documents + rng.randrange(100)] * rng.randrange(1, 4000)
                    for prompt in prompts
                ]
                self.serve(prompts)
        return self

    def serve(self, prompts: list[list[int]], reply: int = 1) -> None:
        for prompt in prompts:
            self._requests += 1
            request = call_with_known(
                Request,
                request_id=str(self._requests),
                prompt_token_ids=prompt,
                sampling_params=SamplingParams(max_tokens=reply),
                pooling_params=None,
                eos_token_id=None,
                block_hasher=self._hasher,
            )
            blocks, resumed_at, *_ = self._scheduler.kv_cache_manager.get_computed_blocks(request)
            if resumed_at:
                self.hits.append((resumed_at, self._saved_after.get(blocks.blocks[self._group][-1].block_id)))
            for shared, size in zip(blocks.blocks, self._blocks, strict=True):
                if len(shared) * size >= resumed_at + size:
                    self.overlong_hits.append((resumed_at, len(shared) * size))
            self._scheduler.add_request(request)
        for _ in range(_MOST_STEPS):
            if not self._scheduler.has_unfinished_requests():
                return
            self._step()
        raise RuntimeError("the scheduler makes no progress")

    def _step(self) -> None:
        scheduler_output = self._scheduler.schedule()
        self.steps.append(dict(scheduler_output.num_scheduled_tokens))
        for source, copy in getattr(scheduler_output, "kv_cache_block_copies", None) or ():
            self._saved_after[copy] = self._saved_after.get(source)
        sampled = []
        for name in scheduler_output.num_scheduled_tokens:
            request = self._scheduler.requests[name]
            end = request.num_computed_tokens
            table = self._scheduler.kv_cache_manager.get_blocks(name).blocks[self._group]
            self._saved_after[table[(end - 1) // self._blocks[self._group]].block_id] = end
            sampled.append([0] if end >= request.num_tokens else [])
        names = list(scheduler_output.num_scheduled_tokens)
        output = runner_output(names, sampled)
        self._scheduler.update_from_output(scheduler_output, output)
