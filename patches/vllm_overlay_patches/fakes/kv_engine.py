"""vLLM's real start-up as far as the scheduler. Of the model, only the layers with a KV cache are built."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import json
import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.worker.gpu import attn_utils
from vllm.v1.worker.worker_base import WorkerBase, WorkerWrapperBase

from vllm_overlay_patches.compat.kv import block_size_resolver
from vllm_overlay_patches.compat.runners import V1_MODULE
from vllm_overlay_patches.fakes import kv_layers, kv_models
from vllm_overlay_patches.fakes.engine import call_with_known
from vllm_overlay_patches.fakes.worker import Inert

_DEFAULTS = {
    "skip_tokenizer_init": True,
    "enforce_eager": True,
    "enable_prefix_caching": True,
    "async_scheduling": False,
    "max_model_len": 32768,
    "max_num_batched_tokens": 16384,
    "max_num_seqs": 16,
    "mamba_ssm_cache_dtype": "float32",
    "trust_remote_code": True,
    "enable_extensible_kv_cache": False,  # it maps the device's virtual memory
}


class Extra(NamedTuple):
    """Attention layers beyond the model's own, such as a drafter's."""

    layers: int
    kv_heads: int
    head_size: int = 128
    window: int | None = None
    on_v1: bool = False
    """They are a draft model's, and the V1 runner reports the layers."""


class Engine:
    def __init__(
        self,
        model: kv_models.Config,
        extra: Sequence[Extra] = (),
        drafts: int = 0,
        first_stage_layers: int | None = None,
        memory: int = 40 << 30,
        **arguments: Any,
    ) -> None:
        """Raises what `vllm serve` would, up to the point where the cache is allocated."""
        self.config = configure(model, drafts, **arguments)
        layers = range(model["num_hidden_layers"])
        stages = (
            [layers[:first_stage_layers], layers[first_stage_layers:]] if first_stage_layers else [layers]
        )
        if first_stage_layers:
            parallel = self.config.parallel_config
            parallel.pipeline_parallel_size = parallel.world_size = len(stages)
        self.workers = [
            _Worker(self.config, stage, extra if stage is stages[-1] else (), memory) for stage in stages
        ]
        core = EngineCore.__new__(EngineCore)
        core.model_executor = _Executor(self.config, self.workers)
        core.vllm_config = self.config
        planned = core._initialize_kv_caches(self.config)
        self.cache = planned[-1] if isinstance(planned, tuple) else planned
        self.config.cache_config.num_gpu_blocks = self.cache.num_blocks

    def tokens(self) -> int:
        """Returns how many tokens fit in the KV cache, by vLLM's own calculation."""
        cache = self.workers[0].cache
        requests = kv_cache_utils.get_max_concurrency_for_kv_cache_config(self.config, cache)
        return int(requests * self.config.model_config.max_model_len)

    def block_sizes(self) -> tuple[int, int]:
        """Returns the scheduler's block size and the hash block size."""
        if resolve := block_size_resolver():
            return tuple(resolve(self.cache, self.config))
        return (self.config.cache_config.block_size,) * 2

    def new_scheduler(self) -> Any:
        block, hash_block = self.block_sizes()
        return call_with_known(
            Scheduler,
            vllm_config=self.config,
            kv_cache_config=self.cache,
            structured_output_manager=Inert(accept_tokens=lambda *_, **__: True),
            block_size=block,
            hash_block_size=hash_block,
        )


def takes_argument(name: str) -> bool:
    return any(field.name == name for field in dataclasses.fields(EngineArgs))


def save_model(model: kv_models.Config) -> str:
    folder = tempfile.mkdtemp(prefix="fake-model-")
    Path(folder, "config.json").write_text(json.dumps(model))
    return folder


def configure(model: kv_models.Config, drafts: int = 0, **arguments: Any) -> Any:
    if drafts:
        method = "mtp" if model.get("num_nextn_predict_layers") else "ngram"
        arguments["speculative_config"] = {"method": method, "num_speculative_tokens": drafts}
    defaults = {name: value for name, value in _DEFAULTS.items() if takes_argument(name)}
    return EngineArgs(model=save_model(model), **defaults | arguments).create_engine_config()


@functools.cache
def warm_up() -> None:
    """Does the slow, lazy parts once, before a process forks."""
    registry._run_in_subprocess = lambda inspect_model: inspect_model()
    vars(importlib.import_module("vllm.config.vllm"))["HAS_TRITON"] = True
    vars(torch.cuda).update(Stream=Inert, Event=Inert)
    alone = SimpleNamespace(world_size=1, rank_in_group=0, rank=0, is_first_rank=True, is_last_rank=True)
    for group in ("_TP", "_PP", "_DP", "_DCP", "_PCP"):
        setattr(parallel_state, group, alone)
    Engine(kv_models.qwen(4, 2, 32))
    with contextlib.suppress(ImportError):  # a case that needs it reports the error
        importlib.import_module(V1_MODULE)


class _NoMemory(torch.overrides.TorchFunctionMode):
    """Layers make scratch buffers on the card by name."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.device("meta"):
            kwargs = kwargs or {}
            return function(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))


class _Worker(WorkerBase):
    def __init__(self, config: Any, layers: range, extra: Sequence[Extra], memory: int) -> None:
        self.vllm_config = copy.deepcopy(config)  # as if sent to another process
        self.cache_config = self.vllm_config.cache_config
        self.memory = memory
        self.cache: Any = None
        dtype = config.model_config.dtype
        with set_current_vllm_config(self.vllm_config), set_default_torch_dtype(dtype), _NoMemory():
            kv_layers.load(self.vllm_config, layers, extra)
            if hasattr(type(current_platform), "update_block_size_for_backend"):
                current_platform.update_block_size_for_backend(self.vllm_config)
        drafted = sum(each.layers for each in extra if each.on_v1)
        self.runner = _v1_runner(self.vllm_config, drafted) if drafted else None

    def get_kv_cache_spec(self) -> Any:
        return (
            self.runner.get_kv_cache_spec() if self.runner else attn_utils.get_kv_cache_spec(self.vllm_config)
        )

    def get_kv_cache_layer_configs(self) -> Any:
        return attn_utils.get_kv_cache_layer_configs(self.vllm_config)

    def determine_available_memory(self) -> int:
        return self.memory

    def initialize_from_config(self, cache: Any) -> None:
        self.cache = cache
        if self.runner:
            self.runner.drafter.validate_same_kv_cache_group(cache)

    def compile_or_warm_up_model(self) -> None: ...


def _v1_runner(config: Any, drafted: int) -> Any:
    """Builds a V1 runner with no buffers, and with a draft model that owns the last layers."""
    runner = object.__new__(importlib.import_module(V1_MODULE).GPUModelRunner)
    drafter = object.__new__(importlib.import_module("vllm.v1.spec_decode.draft_model").DraftModelProposer)
    drafter._draft_attn_layer_names = set(list(config.compilation_config.static_forward_context)[-drafted:])
    vars(runner).update(vllm_config=config, drafter=drafter, shared_kv_cache_layers={})
    return runner


class _Executor(UniProcExecutor):
    def __init__(self, config: Any, workers: Sequence[_Worker]) -> None:
        self.vllm_config = config
        self._wrappers = [WorkerWrapperBase(rank) for rank in range(len(workers))]
        for wrapper, worker in zip(self._wrappers, workers, strict=True):
            wrapper.worker, wrapper.vllm_config = worker, worker.vllm_config

    def collective_rpc(self, method: str, args: Any = (), **_: Any) -> list[Any]:
        replies = []
        for wrapper in self._wrappers:
            with set_current_vllm_config(wrapper.vllm_config):
                replies.append(_sent(getattr(wrapper, method)(*_sent(args))))
        return [reply for reply in replies if reply is not None]


def _sent(value: Any) -> Any:
    return pickle.loads(pickle.dumps(value))
