"""A fake executor, which stands for EngineCore's workers."""

import zlib
from concurrent.futures import Future
from typing import Any

import torch
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.outputs import DraftTokenIds

from vllm_overlay_patches.compat.kv import specs_in
from vllm_overlay_patches.fakes.engine import runner_output
from vllm_overlay_patches.fakes.simulation.history import BLOCK, CHUNKED, FULL, SECOND, SLIDING, WINDOW, Setup
from vllm_overlay_patches.fakes.simulation.runner import Runner

_PAGE_BYTES = 1024


class _StillRunning(Future[Any]):
    """An unfinished future, so that the engine schedules another step while this one is in flight."""

    def done(self) -> bool:
        return False


class Executor:
    def __init__(self, config: Any, setup: Setup, blocks: int) -> None:
        self.vllm_config = config
        self.runner: Runner
        self.transfers: Any = None
        self.digest = 0
        """A digest of every step that has computed something."""
        self.tokens_computed = 0
        self.max_concurrent_batches = max(setup.stages, 1 + setup.async_scheduling)
        self._setup, self._blocks = setup, blocks
        self._output: Any = None

    def __getattr__(self, name: str) -> Any:
        return lambda *_, **__: None

    def get_kv_cache_specs(self) -> list[dict[str, Any]]:
        layers = {
            f"layers.{index}.{kind}": self._layer(kind) for index, kind in enumerate(self._setup.layers)
        }
        return [layers] * self._setup.stages

    get_kv_cache_layer_configs = get_kv_cache_specs

    def get_supported_kv_cache_layouts(self) -> list[list[str]]:
        return [["LBHNC"]] * self._setup.stages

    def determine_available_memory(self) -> list[int]:
        return [self._blocks * _PAGE_BYTES] * self._setup.stages

    def initialize_from_config(self, caches: list[Any], *_: Any, **__: Any) -> None:
        layers = (next(iter(specs_in(group).items())) for group in caches[0].kv_cache_groups)
        self.runner = Runner(
            self._setup, [(name.rpartition(".")[2], spec.block_size) for name, spec in layers]
        )

    def execute_model(self, scheduler_output: Any, non_block: bool = False) -> Any:
        self.runner.follow(scheduler_output)
        if self.transfers:
            self.transfers.save(scheduler_output, self.runner)
        self.runner.clear_new_blocks(scheduler_output)
        moved = self.transfers and self.transfers.move(scheduler_output, self.runner)
        sampled = self.runner.run(scheduler_output) if scheduler_output.num_scheduled_tokens else {}
        self._output = runner_output(list(sampled), list(sampled.values()))
        self._output.kv_connector_output = moved
        if self._setup.pooling:
            self._output.pooler_output = [torch.tensor(each) if each else None for each in sampled.values()]
            self._output.sampled_token_ids = []
        if sampled:
            ends = [
                (name, count, self.runner.rows[name].computed)
                for name, count in scheduler_output.num_scheduled_tokens.items()
            ]
            self.digest = zlib.crc32(repr(ends).encode(), self.digest)
            self.tokens_computed += scheduler_output.total_num_scheduled_tokens
        return self.sample_tokens(None, non_block)

    def sample_tokens(self, _: object, non_block: bool = False) -> Any:
        future = _StillRunning()
        future.set_result(self._output)
        return future if non_block else self._output

    def take_draft_token_ids(self) -> Any:
        names = self._output.req_ids
        return DraftTokenIds(names, [list(self.runner.rows[name].drafts) for name in names])

    def _layer(self, kind: str) -> Any:
        caching, is_by_spec = self._setup.caching, hasattr(kv, "KVCacheGroupSpec")
        keys: dict[str, Any] = {
            "block_size": BLOCK,
            "num_kv_heads": 1,
            "head_size": 8,
            "dtype": torch.float32,
        }
        keys |= {"num_kv_heads": 2, "head_size": 4} if kind == SECOND else {}
        if kind == self._setup.long_blocks:
            keys |= {"block_size": 2 * BLOCK, "head_size": keys["head_size"] // 2}
        if kind in (FULL, SECOND) and is_by_spec:
            return kv.FullAttentionSpec(**keys)
        if kind in (FULL, SECOND):
            return managers.FullAttentionManager.layer_config(kv.AttentionSpec(**keys))
        if kind == SLIDING and is_by_spec:
            return kv.SlidingWindowSpec(**keys, sliding_window=WINDOW)
        if kind == SLIDING:
            return managers.SlidingWindowManager.layer_config(kv.AttentionSpec(**keys), sliding_window=WINDOW)
        if kind == CHUNKED and is_by_spec:
            return kv.ChunkedLocalAttentionSpec(**keys, attention_chunk_size=WINDOW)
        if kind == CHUNKED:
            return managers.ChunkedLocalAttentionManager.layer_config(
                kv.AttentionSpec(**keys), attention_chunk_size=WINDOW
            )
        state = {
            "block_size": self._setup.state_block,
            "shapes": ((_PAGE_BYTES // 4,),),
            "dtypes": (torch.float32,),
        }
        spare = {"num_speculative_blocks": self._setup.drafts}
        if is_by_spec:
            return kv.MambaSpec(**state, **spare, mamba_cache_mode="align" if caching else "none")
        return managers.MambaManager.layer_config(
            kv.MambaSpec(**state), enable_prefix_caching=caching, **spare
        )
