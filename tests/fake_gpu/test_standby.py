"""Two engines share their weights and KV cache, over a fake of the driver's virtual memory calls."""

import itertools
import mmap
import multiprocessing
import os

import pytest

from tests.support.health import in_a_loop, sample, until
from tests.support.restart import log_as_vllm_does, restarts, titled

pytestmark = pytest.mark.with_fake_gpu
MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 2}}
TWO_RANKS = {"tensor_parallel_size": 2, "distributed_executor_backend": "mp"}
ROUNDING = 0.02


def prepared(folder):
    from tests.fake_gpu import standing_by

    log_as_vllm_does(log := folder / "log")
    os.environ["VLLM_OVERLAY_REPORTS"] = str(folder)
    standing_by.prepare()
    return standing_by, log.read_text


async def until_ready(log):
    await until(lambda: sample("standby_ready") or "no standby" in log(), 90)
    assert sample("standby_ready"), log()


def kill_the_engine():
    (engine,) = titled("EngineCore")
    engine.kill()


def blocks_held_by(process):
    links = [f"/proc/{process.pid}/fd/{each}" for each in os.listdir(f"/proc/{process.pid}/fd")]
    return {os.stat(each).st_ino for each in links if "fake-gpu-block" in os.path.realpath(each)}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        pytest.param("llama", {"hf_overrides": {"tie_word_embeddings": True}}, id="tied"),
        pytest.param("gdn", MTP, id="a hybrid with a drafter"),
        pytest.param("mamba2", {}, id="mamba2", marks=pytest.mark.in_full_runs),
        pytest.param(
            "llama",
            TWO_RANKS | {"enforce_eager": True, "hf_overrides": {"num_attention_heads": 2}},
            id="two ranks",
            marks=pytest.mark.releases("0.19-0.26"),  # the fake GPU lacks a kernel that later ones need
        ),
        pytest.param(
            "llama", {"enable_lora": True, "max_lora_rank": 8}, id="LoRA", marks=pytest.mark.in_full_runs
        ),
    ],
)
@in_a_loop
async def test_a_standby_takes_over_the_weights_and_the_cache(tmp_path, kind, options):
    server, log = prepared(tmp_path)
    async with server.serving(kind, **options) as front_end:
        tokens, expected = await server.logprobs(front_end)
        await until_ready(log)
        assert not any(await server.ask(front_end, "cache_is_empty")), "warming up has cleared the live cache"
        blocks = blocks_held_by(*titled("EngineKeeper"))
        replayed = await server.logprobs(front_end, midway=kill_the_engine)
        assert replayed == (tokens, pytest.approx(expected, abs=ROUNDING))
        assert not any(await server.ask(front_end, "private_weights"))

        await until_ready(log)
        titled("EngineCore")[0].terminate()
        await until(lambda: log().count("is ready again") == 2)
        assert await server.logprobs(front_end) == (tokens, expected)
        assert log().count("takes over") == 2 and blocks_held_by(*titled("EngineKeeper")) == blocks != set()
        assert "the standby is given" in log()


@in_a_loop
async def test_quantised_weights_are_loaded_a_layer_at_a_time(tmp_path):
    server, log = prepared(tmp_path)
    from tests.fake_gpu import driver, repacking
    from vllm_overlay_patches.health.standby import in_worker
    from vllm_overlay_patches.health.standby.gpu import storages

    most_layers = mmap.mmap(-1, 1)

    def count_the_layers_with_private_memory():
        if in_worker.loading.get():
            mapped = [range(start, start + size) for start, size in driver._mappings.items()]
            private = [
                storage
                for storage, users in storages.users().items()
                if storage.nbytes() >= storages.SMALLEST_SHARED
                and any(isinstance(each, storages.torch.nn.Parameter) for each in users)
                and not any(storage.data_ptr() in each for each in mapped)
            ]
            most_layers[0] = max(most_layers[0], len(private))

    repacking.after_each_layer.append(count_the_layers_with_private_memory)
    options = {"quantization": repacking.NAME, "hf_overrides": {"num_hidden_layers": 2}}
    async with server.serving("llama", enforce_eager=True, **options) as front_end:
        undisturbed = await server.logprobs(front_end)
        await until_ready(log)
        kill_the_engine()
        await until(lambda: "is ready again" in log())
        assert await server.ask(front_end, "cache_is_empty") == [True]
        assert await server.logprobs(front_end) == undisturbed
        # A table holds these two weights' addresses, so each engine has its own.
        pinned = [f"model.layers.{each}.self_attn.o_proj.weight" for each in (0, 1)]
        assert await server.ask(front_end, "private_weights") == [pinned]
        assert 0 < most_layers[0] <= len(pinned) + 1


@pytest.mark.parametrize("quantization", [pytest.param(None, marks=pytest.mark.mainly_on("newest")), "fp8"])
@in_a_loop
async def test_a_real_checkpoint_is_loaded_without_a_second_copy(tmp_path, quantization):
    server, log = prepared(tmp_path)
    import torch
    from vllm import _custom_ops

    from tests.live.models import smollm_folder
    from vllm_overlay_patches.fakes.fake_gpu import models
    from vllm_overlay_patches.health.standby.gpu import shared_weights, storages

    def scaled_fp8_quant(weight, scale=None, **_):
        scale = weight.abs().max().float().reshape(1) / 448 if scale is None else scale
        return (weight / scale).to(torch.float8_e4m3fn), scale

    models.import_architecture("LlamaForCausalLM")
    _custom_ops.scaled_fp8_quant, storages.SMALLEST_SHARED = scaled_fp8_quant, 1 << 18
    exchange, most = shared_weights.SharedWeights.exchange, multiprocessing.RawValue("q", 0)
    calls = itertools.count()

    def measure_and_exchange(shared, storage, tensors):
        if next(calls) % 20 == 0:
            held = [each for each in storages.users() if each.resizable() and each.device.type == "cpu"]
            most.value = max(most.value, sum(each.nbytes() for each in held))
        exchange(shared, storage, tensors)

    shared_weights.SharedWeights.exchange = measure_and_exchange
    options = {"load_format": "auto", "enforce_eager": True, "num_gpu_blocks_override": 16}
    async with server.serving(smollm_folder(), quantization=quantization, **options) as front_end:
        await until_ready(log)
        kill_the_engine()
        await until(lambda: "is ready again" in log())
        assert await server.ask(front_end, "private_weights") == [[]]
    # The model has 269 MB, or 163 MB in fp8. Its embedding alone has 57 MB.
    assert 0 < most.value < 80e6


@in_a_loop
async def test_a_stray_write_cannot_spoil_the_successor_but_an_update_works(tmp_path):
    server, log = prepared(tmp_path)
    async with server.serving("llama", enforce_eager=True) as front_end:
        undisturbed = await server.logprobs(front_end)
        await until_ready(log)
        await server.ask(front_end, "write_astray")
        assert restarts() == {"crash": 1} and await server.logprobs(front_end) == undisturbed

        await until_ready(log)
        await front_end.collective_rpc("overlay_halve_the_weights")
        assert await server.logprobs(front_end) != undisturbed
        await until(lambda: "no standby, because a call of collective_rpc" in log())
        assert not titled("EngineStandby") and not blocks_held_by(*titled("EngineKeeper"))


@pytest.mark.parametrize("hindrance", ["other weights", "no virtual memory", "a small cache"])
@pytest.mark.mainly_on("newest")
@in_a_loop
async def test_without_a_standby_the_engine_is_restarted(tmp_path, hindrance):
    server, log = prepared(tmp_path)
    from cuda.bindings import driver

    from vllm_overlay_patches.fakes.fake_gpu import worker
    from vllm_overlay_patches.health.standby import in_worker

    if hindrance == "other weights":
        scaled, reason = worker._scaled, "lm_head.weight differs from the serving engine's"
        worker._scaled = lambda name, values: (
            scaled(name, values) * (2 if in_worker.loading.get() and "lm_head" in name else 1)
        )
    elif hindrance == "no virtual memory":
        reason = "cuMemCreate returned CUDA_ERROR_NOT_SUPPORTED"
        driver.cuMemCreate = lambda *_: (driver.CUresult.CUDA_ERROR_NOT_SUPPORTED, None)
    else:
        reason = "over half of the KV cache's"
        server.Worker.determine_available_memory = lambda _: 64 << 20
    async with server.serving("llama", enforce_eager=True) as front_end:
        undisturbed = await server.logprobs(front_end)
        await until(lambda: reason in log())
        kill_the_engine()
        await until(lambda: "is ready again" in log())
        assert await server.logprobs(front_end) == undisturbed
        assert log().count(reason) == 1 and "takes over" not in log() and sample("standby_ready") == 0
