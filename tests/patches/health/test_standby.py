"""The keeper's care of a standby, with real engine processes over the paged model."""

import asyncio
import time

import psutil
import pytest

from tests.support.health import in_a_loop, sample, until
from tests.support.restart import Restarting, restarts, switch_the_standby_on, titled

pytestmark = pytest.mark.with_fakes


def with_a_standby(folder, **variables):
    server = Restarting(folder, **variables)
    switch_the_standby_on()
    return server


def is_ready():
    return sample("standby_ready") == 1


@pytest.mark.parametrize("executor", ["uni", "mp"])
@in_a_loop
async def test_each_kind_of_death_is_followed_by_a_takeover(tmp_path, executor):
    server = with_a_standby(tmp_path)
    faults = server.served.lose_the_device, server.served.crash, server.served.lose_the_device
    seeds = list(map(server.once, faults))
    async with server.serving(executor):
        undisturbed, held = await server.answers(), []
        for seed in seeds:
            await until(is_ready)
            (standby,) = titled("EngineStandby")
            held.append(server.keeper.num_fds())
            assert await server.answers(seed) == undisturbed
            assert titled("EngineCore") == [standby]
        assert sum(restarts().values()) == len(seeds) and held[-1] == held[-2]
        assert "no standby" not in server.log()


@pytest.mark.parametrize("executor", ["uni", "mp"])
@in_a_loop
async def test_a_dead_standby_is_reported_once_and_costs_no_request(tmp_path, executor):
    server = with_a_standby(tmp_path)
    seed = server.once(server.served.be_killed)
    async with server.serving(executor):
        undisturbed = await server.answers()
        await until(is_ready)
        (standby,), serving = titled("EngineStandby"), titled("EngineCore")
        doomed = [standby, *standby.children(recursive=True)]
        next((each for each in doomed if each in titled("Worker")), standby).kill()
        await until(lambda: not is_ready())
        assert not any(each.is_running() for each in doomed) and titled("EngineCore") == serving
        assert await server.answers(seed) == undisturbed
        assert server.log().count("no standby, because") == 1 and "takes over" not in server.log()
        await until(is_ready)  # the restarted engine gets one again


@in_a_loop
async def test_a_standby_that_is_still_warming_up_takes_over(tmp_path):
    server = with_a_standby(tmp_path)
    gate = tmp_path / "gate"
    server.on_start = lambda _: titled_standby() and wait_for(gate)
    async with server.serving():
        undisturbed = await server.answers()
        await until(lambda: titled("EngineStandby"))
        (standby,) = titled("EngineStandby")
        titled("EngineCore")[0].kill()
        answers = server.answers()
        await until(lambda: "takes over" in server.log())
        gate.touch()
        assert await answers == undisturbed and titled("EngineCore") == [standby]


def titled_standby():
    return "EngineStandby" in psutil.Process().cmdline()[0]


def wait_for(file):
    while not file.exists():
        time.sleep(0.01)


@in_a_loop
async def test_a_culprit_is_found_and_a_safer_engine_is_started_anew(tmp_path):
    server = with_a_standby(tmp_path)

    def run_out_of_memory():
        raise RuntimeError("CUDA error: out of memory")

    seed = server.always(run_out_of_memory)
    async with server.serving():
        undisturbed = await server.answers()
        await until(is_ready)
        *innocent, culprit = await server.answers(seed)
        assert innocent == undisturbed[:2] and "whenever it runs" in str(culprit)
        # The second engine to follow has a smaller KV cache, and the third has the whole cache again.
        assert restarts() == {"out-of-memory": 3} and server.log().count("takes over") == 1
        await until(is_ready)


@in_a_loop
async def test_an_idle_standby_rests_and_ends_with_the_server(tmp_path):
    server = with_a_standby(tmp_path)
    async with server.serving():
        await until(is_ready)
        (standby,) = titled("EngineStandby")
        await asyncio.sleep(0.2)
        wakeups = standby.num_ctx_switches(), server.keeper.num_ctx_switches()
        await server.answers()
        await asyncio.sleep(0.5)
        assert (standby.num_ctx_switches(), server.keeper.num_ctx_switches()) == wakeups
        server.keeper.terminate()
        await until(lambda: not standby.is_running())


@in_a_loop
async def test_a_configuration_that_is_not_covered_is_restarted(tmp_path):
    server = with_a_standby(tmp_path)
    from vllm_overlay_patches.fakes.core import core_config

    config, seed = core_config(), server.once(server.served.be_killed)
    config.model_config.enable_sleep_mode = True
    async with server.serving(config=config):
        undisturbed = await server.answers()
        assert await server.answers(seed) == undisturbed and sample("standby_ready") == 0
        assert server.log().count("engine-standby is off for this engine: sleep mode") == 1
        assert not titled("EngineStandby")
