"""The worker for `--worker-cls`: vLLM's CPU worker, with torch in place of the ops that the wheel lacks."""

import importlib.util
import json
import os
import tempfile
from types import SimpleNamespace

import torch
from vllm.v1.worker.cpu_worker import CPUWorker  # before the rest of vLLM: it stubs out CUDA streams

from cpu_shim import attention, gated_delta, interpreter, offloading, old_releases, xpu_route
from vllm_overlay.versions import among, vllm_version


class Worker(CPUWorker):
    def __init__(self, *args, **kwargs):
        _replace_missing_ops()
        super().__init__(*args, **kwargs)
        if self.cache_config.kv_offloading_size:
            offloading.install()
        if self.lora_config:
            _accept_lora_kernel_settings()

    def init_device(self):
        # A TCP store would listen on every interface.
        if self.distributed_init_method.startswith("tcp:") and not os.environ.get("CPU_SHIM_ON_RAY"):
            # A restarted engine has the same instance id, and must not read its predecessor's file.
            name = f"{self.vllm_config.instance_id}-{self.distributed_init_method.rpartition(':')[2]}"
            self.distributed_init_method = f"file://{tempfile.gettempdir()}/rendezvous-{name}"
        super().init_device()
        if os.environ.get("CPU_SHIM_OVERLAPS"):
            importlib.import_module("cpu_shim.overlap").replace_placeholders(self.model_runner)

    def compile_or_warm_up_model(self):
        # Some releases skip the warmup on a CPU, though it allocates a later pipeline stage's inputs.
        is_a_later_stage = self.rank >= self.parallel_config.tensor_parallel_size
        if is_a_later_stage and getattr(self.model_runner, "intermediate_tensors", True) is None:
            self.model_runner._dummy_run(1)
        return super().compile_or_warm_up_model()

    def initialize_from_config(self, cache):
        super().initialize_from_config(cache)
        blocks = f"{self.cache_config.block_size} and {self.cache_config.mamba_block_size}"
        print(f"rank {self.rank} has blocks of {blocks} tokens", flush=True)
        if os.environ.get("CPU_SHIM_ON_RAY"):
            statuses = importlib.import_module("vllm_overlay").patch_statuses()
            print(f"rank {self.rank} has patches {json.dumps({each.name: each.state for each in statuses})}")


def _accept_lora_kernel_settings():
    """In a dummy run, an early V2 runner writes to settings that only the GPU's LoRA kernels have."""
    wrapper = importlib.import_module("vllm.lora.punica_wrapper.punica_cpu").PunicaWrapperCPU
    unread = SimpleNamespace(no_lora_flag_cpu={}, num_active_loras_cpu={})
    wrapper.token_mapping_meta = wrapper.prompt_mapping_meta = unread


def _silu_and_mul(result, gate_and_up):
    gate, up = gate_and_up.tensor_split(2, dim=-1)
    torch.mul(torch.nn.functional.silu(gate), up, out=result)


def _top_k_and_top_p(logits, k, p):
    sampler = importlib.import_module("vllm.v1.sample.ops.topk_topp_sampler")
    logits.copy_(sampler.apply_top_k_top_p_pytorch(logits, k, p))


def _replace_missing_ops():
    # On a host with these, vLLM would pack weights for further ops that the wheel lacks.
    for feature in ("avx512_bf16", "amx_tile", "amx_fp16"):
        setattr(torch.cpu, f"_is_{feature}_supported", lambda: False)
    importlib.import_module("vllm_overlay_patches.fakes.device").never_pin_memory()
    torch.ops._C.init_cpu_memory_env = torch.ops._C.init_cpu_threads_env = lambda *_: None
    torch.ops._C.silu_and_mul = _silu_and_mul
    torch.ops._C.cpu_topk_topp_exact = _top_k_and_top_p
    torch.ops._C.greedy_argmax = lambda logits: logits.argmax(dim=-1).view(-1)
    torch.ops._C.gelu_quick = lambda result, x: torch.mul(x, torch.sigmoid(1.702 * x), out=result)
    rotary = importlib.import_module("vllm.model_executor.layers.rotary_embedding.base").RotaryEmbedding
    rotary.forward_cpu = rotary.forward_native
    attention.install()
    if importlib.util.find_spec(gated_delta.CPU_OPS):
        gated_delta.install()
    elif os.environ.get("CPU_SHIM_OVERLAPS"):
        old_releases.allow_convolutions()
    if os.environ.get("CPU_SHIM_OVERLAPS") and among(vllm_version(), "-0.21"):
        old_releases.allow_drafts()
    if os.environ.get("CPU_SHIM_PLAYS_XPU"):
        xpu_route.install()
    if os.environ.get("CPU_SHIM_OVERLAPS"):
        importlib.import_module("cpu_shim.overlap").install()
    interpreter.install()
