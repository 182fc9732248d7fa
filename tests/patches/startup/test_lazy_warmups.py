import copy
import importlib
import inspect
import itertools
import multiprocessing
import sys
from types import SimpleNamespace

import pytest

from tests.support import RELEASE
from tests.support.foreign_models import block_foreign_models
from vllm_overlay.modules import locate
from vllm_overlay.versions import among

pytestmark = pytest.mark.with_pretend_cuda
WITH_MINIMAX = pytest.mark.releases("0.26-")
MINIMAX_LAYERS = "vllm.models.minimax_m3.nvidia.model"


def llama_worker(**models):
    from vllm_overlay_patches.fakes.worker import llama_config, make_worker

    return make_worker(llama_config(), **models)


def warm_up(worker):
    import torch

    from vllm_overlay_patches.fakes.worker import join_ranks
    from vllm_overlay_patches.startup.lazy_warmups import reproduction

    if not torch.distributed.is_initialized():
        join_ranks(worker.vllm_config)
    reproduction.warm_up(worker)


def bare(layer_class):
    """A real layer class without its weights, which need the device."""
    import torch

    layer = layer_class.__new__(layer_class)
    torch.nn.Module.__init__(layer)
    return torch.nn.Sequential(layer)


def on_a_card(major):
    from vllm.model_executor.warmup import kernel_warmup

    from vllm_overlay_patches.fakes import cuda

    cuda.set_capability(major, 0)
    kernel_warmup.is_deep_gemm_supported = lambda: False


def minimax_worker(forward_pass):
    on_a_card(10)
    worker = llama_worker(model=bare(importlib.import_module(MINIMAX_LAYERS).MiniMaxM3SparseAttention))
    worker.model_runner._dummy_run = forward_pass
    if among(RELEASE, "0.35-"):  # it builds its kernels and a real batch, and both need the device
        warmup = importlib.import_module("vllm.model_executor.warmup.minimax_m3_msa_warmup")
        warmup._msa_prebuild_kwargs = lambda *_: None
        warmup.mixed_batch_attention_warmup = lambda _: forward_pass()
    return worker


def test_a_llama_starts_with_every_other_model_unimportable(tmp_path):
    """A release that adds an eager import of another model's code turns this red."""
    import torch
    from transformers import LlamaConfig
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.model_executor.models import ModelRegistry, llama

    from vllm_overlay_patches.fakes.worker import join_ranks, make_worker
    from vllm_overlay_patches.startup.lazy_warmups.reproduction import autotune

    assert not block_foreign_models()
    for module in ("worker.gpu_worker", "worker.gpu_model_runner", "worker.gpu.model_runner", "engine.core"):
        if locate(f"vllm.v1.{module}"):
            importlib.import_module(f"vllm.v1.{module}")
    ModelRegistry.register_model("LlamaForCausalLM", llama.LlamaForCausalLM)  # spares a subprocess
    shape = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 1}
    for quantization in (
        {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}},
        {},
    ):
        LlamaConfig(architectures=["LlamaForCausalLM"], **shape, **quantization).save_pretrained(tmp_path)
        options = {"skip_tokenizer_init": True, "enforce_eager": True, "enable_prefix_caching": False}
        config = EngineArgs(model=str(tmp_path), dtype="bfloat16", **options).create_engine_config()
        assert (config.quant_config is not None) == bool(quantization)
    join_ranks(config)
    torch.set_default_dtype(torch.bfloat16)
    with set_current_vllm_config(config), torch.device("meta"):
        model = initialize_model(config)
    assert isinstance(model, llama.LlamaForCausalLM)
    warm_up(make_worker(config, model))
    autotune(make_worker(config, model))


@WITH_MINIMAX
def test_minimax_is_warmed_up_when_it_is_loaded():
    passes = []
    warm_up(minimax_worker(lambda **_: passes.append("one")))
    assert passes == ["one"]


@WITH_MINIMAX
def test_a_failure_in_its_warmup_is_reported():
    with pytest.raises(ZeroDivisionError):
        warm_up(minimax_worker(lambda **_: 1 / 0))


@pytest.mark.releases("0.26")
@pytest.mark.parametrize("role", ["target", "drafter"])
@pytest.mark.parametrize("label", [{"model_type": "minimax_m3_vl"}, {"architectures": ["MiniMaxM3MTP"]}])
def test_a_failure_to_import_the_configured_architecture_is_reported(role, label):
    worker = llama_worker()
    model_config = copy.copy(worker.vllm_config.model_config)
    model_config.hf_config = SimpleNamespace(**label)
    if role == "target":
        worker.vllm_config.model_config = model_config
    else:
        worker.vllm_config.speculative_config = SimpleNamespace(draft_model_config=model_config)
    block_foreign_models()
    with pytest.raises(ImportError, match="minimax_m3"):
        warm_up(worker)


@pytest.mark.releases("newest")
def test_borrowed_layers_are_warmed_up_whatever_the_model_is_called():
    from vllm.model_executor.models.qwen3_vl import Qwen3_VisionTransformer
    from vllm.models.deepseek_v41.attention import DeepseekV4Indexer

    from vllm_overlay_patches.startup.lazy_warmups.reproduction import autotune

    with pytest.raises(AttributeError, match="Qwen3_VisionTransformer' object has no attribute 'pos_embed'"):
        warm_up(llama_worker(model=bare(Qwen3_VisionTransformer)))
    with pytest.raises(AttributeError, match="DeepseekV4Indexer' object has no attribute 'q_lora_rank'"):
        autotune(llama_worker(model=bare(DeepseekV4Indexer)))


@pytest.mark.releases("0.26")
@pytest.mark.parametrize("holder", ["model", "drafter", "unused"])
def test_the_router_gemm_is_warmed_up_for_a_model_that_uses_it(holder):
    from vllm.model_executor.kernels.linear.cute_dsl import ll_bf16
    from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear

    on_a_card(9)
    warmed = []
    ll_bf16.is_available = lambda: True
    ll_bf16.ll_bf16_gemm_kernel.warmup = lambda **shapes: warmed.append(shapes)
    router = bare(GateLinear)
    router[0].allow_ll_bf16_gemm = holder != "unused"
    warm_up(llama_worker(**{"drafter" if holder == "drafter" else "model": router}))
    assert len(warmed) == (holder != "unused")


def run_rank(rank, situation, meeting_place, sums):
    import torch
    from vllm.distributed import get_tp_group

    from vllm_overlay_patches.fakes.worker import Inert, join_ranks, llama_config

    def forward_pass(*_, **__):
        total = torch.tensor([rank + 1])
        torch.distributed.all_reduce(total, group=get_tp_group().cpu_group)
        sums.put((rank, total.item()))

    join_ranks(llama_config(), rank, 2, meeting_place)
    worker = minimax_worker(forward_pass) if situation == "MiniMax" else llama_worker()
    if situation == "broken on one rank" and rank:
        block_foreign_models()
    if situation == "imported on one rank" and rank:
        importlib.import_module(MINIMAX_LAYERS)
    # FlashInfer's warmup comes after the gated ones, and every rank must reach it.
    worker.model_runner.attn_groups = [[Inert(backend=Inert(get_name=lambda: "FLASHINFER"))]]
    worker.model_runner._dummy_run = forward_pass
    importlib.import_module(
        "vllm.model_executor.warmup.kernel_warmup"
    ).mixed_batch_attention_warmup = forward_pass
    warm_up(worker)


@WITH_MINIMAX
@pytest.mark.parametrize(
    ("situation", "collectives"), [("broken on one rank", 1), ("imported on one rank", 1), ("MiniMax", 2)]
)
def test_two_gloo_ranks_enter_the_same_collectives(tmp_path, situation, collectives):
    fork = multiprocessing.get_context("fork")
    sums = fork.SimpleQueue()
    ranks = [fork.Process(target=run_rank, args=(rank, situation, str(tmp_path), sums)) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(100)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    seen = iter(lambda: None if sums.empty() else sums.get(), None)
    assert sorted(seen) == [(0, 3)] * collectives + [(1, 3)] * collectives


@pytest.mark.releases("0.20-")
def test_every_method_and_checkpoint_is_identified_as_on_stock():
    from vllm.model_executor.layers import quantization
    from vllm.model_executor.models import ModelRegistry

    from vllm_overlay.proof.forking import run_forked
    from vllm_overlay_patches.fakes.worker import llama_config

    names = [("llama", "LlamaForCausalLM"), ("deepseek_v3", "DeepseekV3ForCausalLM")]
    names += [(kind, "Other") for kind in ("deepseek_v4", "deepseek_v41_text")]
    names += [("other", name) for name in ModelRegistry.get_supported_archs() if "Inkling" in name]
    situations = list(itertools.product(names, ("fp8", "deepseek_v4_fp8"), (None, "deepseek_v4_fp8")))
    results = multiprocessing.SimpleQueue()

    def identify(name, stored, asked):
        config = copy.deepcopy(llama_config().model_config)
        config.hf_config.model_type, config.hf_config.architectures = name[0], [name[1]]
        config.model_arch_config.quantization_config, config.quantization = {"quant_method": stored}, asked
        config._verify_quantization()
        method = quantization.get_quantization_config(config.quantization)
        return config.quantization, method.__module__, method.__name__, type(method).__name__

    quantization.get_quantization_config("fp8")
    plain = [each for each in situations if each[1:] == ("fp8", None)]
    patched = {}
    for group in [*([each] for each in plain), situations]:  # a fork each, since the first import settles it
        assert run_forked(lambda: results.put({each: identify(*each) for each in group})) is None  # noqa: B023
        patched = results.get() | patched
    quantization.get_quantization_config = inspect.unwrap(quantization.get_quantization_config)
    assert patched == {each: identify(*each) for each in situations}
    assert {result[0] for result in patched.values()} >= {"fp8", "deepseek_v4_fp8"}


@pytest.mark.releases("newest")
def test_a_method_that_claims_other_models_is_asked_as_on_stock(tmp_path):
    from tests.support.packages import write_modules
    from vllm_overlay_patches.startup.lazy_warmups import quantization

    claim = "def override_quantization_method(config):\n    return config.model_type in {}\n"
    known, widened = claim.format(("deepseek_v4",)), claim.format(("deepseek_v4", "hy_v4"))
    write_modules(tmp_path, known=known, widened=widened, indirect=claim.format("TYPES"), moved="")
    sys.path.insert(0, str(tmp_path))
    modules = ("known", "widened", "indirect", "moved")
    quantization._ARCHITECTURE_OF.update(dict.fromkeys(modules, "deepseek_v4"))
    assert list(filter(quantization._claims_only_its_own_models, modules)) == ["known"]
