"""A server with a standby on the fake GPU. It has real loaders and runners, over the fake driver."""

import contextlib
import gc
import mmap
import os
import tempfile

import psutil
import torch
from vllm import AsyncEngineArgs, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core import EngineCore
from vllm.v1.worker import gpu_worker

from tests.fake_gpu import driver
from tests.support.restart import switch_the_standby_on
from vllm_overlay_patches.compat.runners import models_of
from vllm_overlay_patches.fakes.fake_gpu import engine, models, worker
from vllm_overlay_patches.health.standby.gpu import arena, storages

_rendezvous = tempfile.mkdtemp()
_has_written = mmap.mmap(-1, 1)


class Worker(worker.Worker):
    def init_device(self):
        # The ranks of one engine have one parent. A TCP store would listen on every interface.
        meeting = os.getppid() if self.parallel_config.world_size > 1 else os.getpid()
        join = gpu_worker.init_worker_distributed_environment
        gpu_worker.init_worker_distributed_environment = lambda config, *_: join(
            config, self.rank, f"file://{_rendezvous}/{meeting}", self.rank, "gloo"
        )
        super().init_device()

    def determine_available_memory(self):
        return self.cache_config.kv_cache_memory_bytes or 8 << 30

    def overlay_private_weights(self):
        mapped = [range(start, start + size) for start, size in driver._mappings.items()]
        weights = (each for model in models_of(self).values() for each in model.named_parameters())
        large = [(name, each.data_ptr()) for name, each in weights if storages.large([each], self.device)]
        assert large
        return [name for name, address in large if not any(address in each for each in mapped)]

    def overlay_cache_is_empty(self):
        caches = torch.utils._pytree.tree_leaves(self.model_runner.kv_caches)
        assert caches
        return not any(each.count_nonzero() for each in caches)

    def overlay_halve_the_weights(self):
        for each in self.model_runner.get_model().parameters():
            each.data.mul_(0.5)

    def overlay_write_astray(self):
        if not _has_written[0]:  # the call is repeated in the next engine
            _has_written[0] = 1
            self.overlay_halve_the_weights()


def prepare():
    """Tiny models have tiny weights and caches."""
    driver.install()
    storages.SMALLEST_SHARED, arena.BLOCK_UNIT = 512, driver.GRANULARITY
    switch_the_standby_on()
    # vLLM's own method counts as a call that may change the weights.

    EngineCore.overlay_ask = lambda engine, method: engine.model_executor.collective_rpc(method)


@contextlib.asynccontextmanager
async def serving(kind, **options):
    """`kind` is one of the fake GPU's models, or else the folder of a checkpoint."""
    folder = models.folder(kind) if isinstance(kind, str) else str(kind)
    if "speculative_config" in options:
        models.import_architecture("Qwen3_5MTP")
    sizes = [3, 6] if "speculative_config" in options else [1, 2]
    options = engine.OPTIONS | {
        "worker_cls": f"{__name__}.Worker",
        "compilation_config": {"cudagraph_capture_sizes": sizes, "custom_ops": ["none"]},
        "disable_custom_all_reduce": True,
        **options,
    }
    sockets = f"/proc/{os.getpid()}/fd/{os.open(tempfile.gettempdir(), os.O_RDONLY)}"
    os.environ.update(VLLM_WORKER_MULTIPROC_METHOD="fork", VLLM_RPC_BASE_PATH=sockets)
    gc.collect = lambda *_: 0  # vLLM's passes at start-up take seconds
    arguments = AsyncEngineArgs(model=folder, skip_tokenizer_init=True, **options)
    front_end = AsyncLLM.from_vllm_config(arguments.create_engine_config())
    try:
        await front_end.get_supported_tasks()
        yield front_end
    finally:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


def ask(front_end, method):
    return front_end.engine_core.call_utility_async("overlay_ask", f"overlay_{method}")


async def logprobs(front_end, midway=lambda: None):
    """Returns each token of an answer with its logprob. `midway` is called after the first."""
    params = SamplingParams(max_tokens=5, temperature=0, logprobs=0, ignore_eos=True, detokenize=False)
    prompt = {"type": "token", "prompt_token_ids": engine.text(9)}
    async for output in front_end.generate(prompt, params, os.urandom(8).hex()):
        midway, _ = lambda: None, midway()
        answer = output.outputs[0]
    return list(answer.token_ids), engine.logprobs_of(answer.token_ids, answer.logprobs)
