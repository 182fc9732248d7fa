"""A request that kills the engine is found, and an engine that cannot be helped ends the server."""

import asyncio
import mmap
import shutil
import signal

import pytest

from tests.support.health import in_a_loop, sample, until
from tests.support.restart import TOKENS, Restarting, restarts

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("newest")]


@pytest.mark.parametrize(("action", "cause"), [("lose_the_device", "device-error"), ("block", "stuck")])
@in_a_loop
async def test_a_culprit_is_found_in_three_restarts_and_then_refused_at_once(tmp_path, action, cause):
    server = Restarting(tmp_path, blocked_seconds=1 if cause == "stuck" else 60)
    seed = server.served.inject(getattr(server.served, action), after_tokens=2)
    async with server.serving(drafts=2):
        undisturbed = await server.answers()
        for _ in range(2):
            *others, culprit = await server.answers(seed)
            assert others == undisturbed[:-1] and "the engine dies whenever it runs" in str(culprit)
            assert restarts() == {cause: 3}
        assert sample("engine_degraded", measure="no-speculation") == 0
        assert sample("requests_total", patch="engine-restart", outcome="refused") == 1
        assert not server.front_end.output_processor.request_states


@in_a_loop
async def test_a_request_that_fails_only_with_speculation_is_not_blamed(tmp_path):
    server, configs = Restarting(tmp_path), []
    server.on_start = configs.append
    seed = server.always(lambda: configs[0].speculative_config and server.served.lose_the_device())
    async with server.serving(drafts=2):
        undisturbed = await server.answers()
        assert await server.answers(seed) == undisturbed
        assert restarts() == {"device-error": 2} and sample("engine_degraded", measure="no-speculation") == 1
    assert "engine 0 will run without speculative decoding" in server.log()


@in_a_loop
async def test_after_running_out_of_memory_twice_the_kv_cache_is_smaller(tmp_path):
    def allocate():
        if configs[0].cache_config.num_gpu_blocks_override != 85:
            raise MemoryError

    server, configs = Restarting(tmp_path), []
    server.on_start = configs.append
    seed = server.always(allocate)
    async with server.serving(blocks=100):
        undisturbed = await server.answers()
        assert await server.answers(seed) == undisturbed
        assert sample("engine_degraded", measure="smaller-kv-cache") == 1


@in_a_loop
async def test_a_safer_engine_that_cannot_start_is_followed_by_the_usual_one(tmp_path):
    server = Restarting(tmp_path)
    server.on_start = lambda config: config.speculative_config.num_speculative_tokens
    first, second = server.once(server.served.crash, 2), server.once(server.served.crash)
    async with server.serving(drafts=2):
        undisturbed = await server.answers()
        assert await server.answers(first, second) == undisturbed
        assert restarts() == {"crash": 2, "failed-start": 1}
        assert sample("engine_degraded", measure="no-speculation") == 0


@in_a_loop
async def test_a_broken_device_blames_no_request_and_ends_the_server(tmp_path):
    server, is_broken = Restarting(tmp_path, restarts=4), mmap.mmap(-1, 1)
    runner = server.served.paged_model.PagedRunner
    sample_tokens = runner.sample_tokens
    runner.sample_tokens = lambda *args: (
        server.served.lose_the_device() if is_broken[0] else sample_tokens(*args)
    )
    async with server.serving():
        await server.answers()
        is_broken[0] = 1
        assert {type(each).__name__ for each in await server.answers()} == {"EngineDeadError"}
        assert (await server.has_given_up()).startswith("it has used its 4 restarts for this hour")
        assert restarts() == {"device-error": 4} and "culprit" not in server.log()


async def update_weights(front_end, _):
    await front_end.collective_rpc("get_supported_tasks")


async def pause(front_end, _):
    await front_end.pause_generation(clear_cache=False)


async def overwrite_the_checkpoint(_, weights):
    weights.write_bytes(b"other weights")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (update_weights, "a call of collective_rpc may have changed its weights"),
        (pause, "it was paused or asleep"),
        (overwrite_the_checkpoint, "have changed since they were loaded"),
    ],
)
@in_a_loop
async def test_an_engine_with_state_that_a_new_one_would_lack_is_not_restarted(tmp_path, change, reason):
    from vllm_overlay_patches.fakes.core import core_config

    server, config = Restarting(tmp_path), core_config()
    config.model_config.model = str(shutil.copytree(config.model_config.model, tmp_path / "model"))
    (weights := tmp_path / "model/model.safetensors").write_bytes(b"weights")
    async with server.serving(config=config):
        await change(server.front_end, weights)
        server.kill_the_engine()
        assert reason in await server.has_given_up() and not restarts()


@in_a_loop
async def test_an_engine_that_was_paused_and_resumed_is_restarted(tmp_path):
    server = Restarting(tmp_path)
    seed = server.once(server.served.be_killed)
    async with server.serving():
        await server.front_end.pause_generation(clear_cache=False)
        await server.front_end.resume_generation()
        assert len(await server.generate(seed)) == TOKENS and restarts() == {"killed": 1}


@in_a_loop
async def test_a_stuck_engine_that_cannot_be_restarted_fails_health(tmp_path):
    server = Restarting(tmp_path, blocked_seconds=1, restarts=0)
    seed = server.once(server.served.block)
    async with server.serving():
        with pytest.raises(Exception, match="the engine is stuck"):
            await server.generate(seed)
        assert not await server.is_healthy() and not server.front_end.errored


@in_a_loop
async def test_an_engine_that_does_not_start_in_time_ends_the_server(tmp_path):
    from vllm_overlay_patches.health.restart import keeper

    keeper.LEAST_SECONDS_TO_START, keeper.TIMES_THE_FIRST_START = 1, 0
    server = Restarting(tmp_path)
    async with server.serving(), server.during_a_restart():
        assert (await server.has_given_up()).startswith("it did not start within 1 s")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@in_a_loop
async def test_ending_the_keeper_during_a_restart_ends_everything(tmp_path, ending):
    server = Restarting(tmp_path)
    async with server.serving(), server.during_a_restart():
        waiting = asyncio.create_task(server.generate())
        await until(server.keeper.children)
        (starting,) = server.keeper.children()
        server.keeper.send_signal(ending)
        await until(lambda: not starting.is_running() or starting.status() == "zombie")
        with pytest.raises(Exception, match="EngineCore"):
            await waiting


def test_where_a_restart_would_be_unsound_it_is_off():
    from types import SimpleNamespace

    from vllm_overlay_patches.fakes.core import core_config
    from vllm_overlay_patches.health.restart.coverage import obstacle_in

    def obstacle(part, **changes):
        config = core_config()
        vars(getattr(config, part) if part else config).update(changes)
        return obstacle_in(config)

    assert obstacle("parallel_config", data_parallel_size=2, data_parallel_size_local=2) is None
    assert "another machine" in obstacle("parallel_config", data_parallel_size=2, data_parallel_size_local=1)
    assert "another machine" in obstacle("parallel_config", nnodes=2)
    assert "Ray" in obstacle("parallel_config", distributed_executor_backend="ray")
    assert "KV connector" in obstacle(None, kv_transfer_config=SimpleNamespace())


@in_a_loop
async def test_a_process_with_another_thread_is_not_forked(tmp_path):
    import threading

    from vllm_overlay_patches.common import forks

    server = Restarting(tmp_path)
    assert forks.obstacle() is None
    obstacle = forks.obstacle

    def with_a_thread():
        threading.Thread(target=threading.Event().wait, name="a plugin's", daemon=True).start()
        return obstacle()

    forks.obstacle = with_a_thread
    async with server.serving():
        assert len(await server.generate()) == TOKENS and not server.keeper.children()
    assert "cannot be forked, since it has another thread, a plugin's" in server.log()
