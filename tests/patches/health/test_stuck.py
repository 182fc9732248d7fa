"""What is stuck fails /health, and what is busy never does. The limit for a blocked step is a second."""

import asyncio
import ctypes
import os
import subprocess
import sys
import time
import types
from functools import partial

import pytest

from tests.support.health import engine_process, executor, in_a_loop, reports_in, sample, start_engine, until
from tests.support.switches import settings

pytestmark = [pytest.mark.with_fakes, pytest.mark.releases("0.19, 0.26-"), pytest.mark.mainly_on("newest")]

PAST_THE_LIMIT = 2.5


async def is_unhealthy(served, front_end):
    return not await served.is_healthy(front_end)


def wait_for(file):
    while not file.exists():
        time.sleep(0.2)


def block_with_the_gil():
    ctypes.PyDLL(None).read(os.pipe()[0], ctypes.create_string_buffer(1), 1)


async def passes_throughout(served, front_end, work):
    work = asyncio.ensure_future(work)
    while not work.done():
        assert await served.is_healthy(front_end)
        await asyncio.wait([work], timeout=0.05)
    assert sample("freezes_total", kind="blocked") == sample("freezes_total", kind="spinning") == 0
    return work.result()


@pytest.mark.parametrize("kind", ["uni", "mp"])
@in_a_loop
async def test_health_fails_while_a_step_is_blocked_and_returns_with_it(kind, tmp_path):
    served, log = start_engine(reports=tmp_path)
    seed = served.inject(partial(wait_for, tmp_path / "go on"))
    async with served.serving(executor=executor(kind)) as front_end:
        calm = await served.generate(front_end)
        clients = [served.generate(front_end, each) for each in (seed, None)]
        for error in await asyncio.gather(*clients, return_exceptions=True):
            assert "the engine is stuck" in str(error)
        assert not await served.is_healthy(front_end) and sample("engine_stuck") == 1
        with pytest.raises(Exception, match=r"the engine is stuck.*try again"):
            await served.generate(front_end)
        assert " in wait_for" in log.getvalue() and " in run_busy_loop" in log.getvalue()
        assert (" in worker_busy_loop" in log.getvalue()) == (kind == "mp")
        await until(lambda: reports_in(tmp_path))
        (tmp_path / "go on").touch()
        await until(lambda: served.is_healthy(front_end))
        assert await served.generate(front_end) == calm
        assert (sample("engine_stuck"), sample("freezes_total", kind="blocked")) == (0, 1)
    [report] = reports_in(tmp_path)
    assert report["kind"] == "freeze" and report["steps"] and " in wait_for" in str(report["stacks"])


@in_a_loop
async def test_an_engine_that_can_run_no_python_still_shows_its_stacks():
    served, log = start_engine()
    seed = served.inject(block_with_the_gil)
    async with served.serving() as front_end:
        await served.generate(front_end)
        with pytest.raises(Exception, match="the engine is stuck"):
            await served.generate(front_end, seed)
        assert "does not answer" in log.getvalue() and " in block_with_the_gil" in log.getvalue()


@in_a_loop
async def test_a_suspended_engine_is_stuck_only_once_it_is_needed():
    served, log = start_engine()
    async with served.serving() as front_end:
        calm = await served.generate(front_end)
        await asyncio.sleep(0.5)
        engine_process(front_end).suspend()
        await passes_throughout(served, front_end, asyncio.sleep(PAST_THE_LIMIT))
        with pytest.raises(Exception, match="the engine is stuck"):
            await served.generate(front_end)
        assert "none: it is stopped" in log.getvalue()
        engine_process(front_end).resume()
        await until(lambda: served.is_healthy(front_end))
        assert await served.generate(front_end) == calm


@in_a_loop
async def test_a_spinning_step_is_stuck_at_the_longer_limit():
    served, log = start_engine(spinning=3)
    seed = served.inject(partial(served.compute, 100))
    async with served.serving() as front_end:
        with pytest.raises(Exception, match="the engine is stuck"):
            await served.generate(front_end, seed)
        assert (sample("freezes_total", kind="blocked"), sample("freezes_total", kind="spinning")) == (0, 1)
        assert " in compute" in log.getvalue()


@in_a_loop
async def test_a_client_that_gives_up_does_not_hide_it():
    served, _ = start_engine()
    seed = served.inject(served.block)
    async with served.serving() as front_end:
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(served.generate(front_end, seed), 0.5)
        await until(partial(is_unhealthy, served, front_end))


@in_a_loop
async def test_an_idle_engine_is_asked_nothing():
    served, _ = start_engine()
    async with served.serving() as front_end:
        await served.generate(front_end)
        await asyncio.sleep(1)
        asked, client = [], front_end.engine_core
        ask = client._call_utility_async
        client._call_utility_async = lambda *question, **to: asked.append(question) or ask(*question, **to)
        await passes_throughout(served, front_end, asyncio.sleep(PAST_THE_LIMIT))
        assert not asked
        await served.generate(front_end)
        await until(lambda: asked)


@pytest.mark.parametrize("rest", ["paused", "asleep"])
@in_a_loop
async def test_requests_may_wait_for_an_engine_that_was_told_to_rest(rest):
    served, _ = start_engine(spinning=1)
    seed = served.inject(partial(served.compute, 0.3))
    async with served.serving() as front_end:
        calm = await served.generate(front_end, max_tokens=40)
        client = asyncio.create_task(served.generate(front_end, seed, max_tokens=40))
        await asyncio.sleep(0.1)
        if rest == "paused":
            await front_end.pause_generation(mode="keep", clear_cache=False)
        else:
            await front_end.sleep(0, "keep")
        await passes_throughout(served, front_end, asyncio.sleep(PAST_THE_LIMIT))
        assert not client.done()
        await (front_end.resume_generation() if rest == "paused" else front_end.wake_up(["scheduling"]))
        assert await client == calm


def compile_in_a_subprocess():
    """As ptxas, nvcc and Inductor's pool do, while the step waits."""
    source = f"import time\nend = time.time() + {PAST_THE_LIMIT}\nwhile time.time() < end: pass"
    subprocess.run([sys.executable, "-IS", "-c", source], check=True)


def wait_for_anothers_compiler():
    from filelock import FileLock, Timeout

    lock = os.path.join(os.environ["VLLM_CACHE_ROOT"], f"kernel-{os.getpid()}.lock")
    with FileLock(lock), pytest.raises(Timeout):
        FileLock(lock).acquire(timeout=PAST_THE_LIMIT, poll_interval=0.5)


@pytest.mark.parametrize("kind", ["uni", "mp"])
@pytest.mark.parametrize("compile_kernel", [compile_in_a_subprocess, wait_for_anothers_compiler])
@in_a_loop
async def test_a_kernel_compile_is_not_stuck(compile_kernel, kind):
    served, _ = start_engine()
    seed = served.inject(compile_kernel)
    async with served.serving(executor=executor(kind)) as front_end:
        calm = await served.generate(front_end)
        assert await passes_throughout(served, front_end, served.generate(front_end, seed)) == calm


@in_a_loop
async def test_a_long_prefill_that_waits_for_its_device_is_not_stuck():
    from vllm_overlay_patches.health.stuck import standstill

    served, _ = start_engine()
    standstill.SLOWEST_TOKENS_A_SECOND = 10  # the fake model's context is short
    seed = served.inject(partial(served.block, PAST_THE_LIMIT))
    async with served.serving() as front_end:
        assert await passes_throughout(served, front_end, served.generate(front_end, seed, "long " * 20))


@in_a_loop
async def test_graph_capture_is_not_stuck_at_start_up_or_later():
    served, _ = start_engine()

    def capture(_):
        served.block(PAST_THE_LIMIT)

    served.Worker.compile_or_warm_up_model = served.Worker.capture_again = capture
    stock = served.Worker.__init__
    served.Worker.__init__ = lambda self, *args, **kwargs: stock(self, *args, **kwargs) or capture(self)
    async with served.serving() as front_end:
        capturing = asyncio.create_task(front_end.collective_rpc("capture_again"))
        await asyncio.sleep(0.1)
        assert await passes_throughout(served, front_end, served.generate(front_end))
        assert capturing.done()


@in_a_loop
async def test_the_limits_can_be_switched_off():
    served, _ = start_engine(blocked="off", spinning=2 * PAST_THE_LIMIT)
    seed = served.inject(partial(served.block, PAST_THE_LIMIT))
    async with served.serving() as front_end:
        assert await passes_throughout(served, front_end, served.generate(front_end, seed))


@pytest.mark.parametrize(("steps_in_flight", "tokens"), [(1, 8), (2, 100_008)])
def test_a_long_prefill_keeps_its_allowance_while_the_next_step_is_scheduled(steps_in_flight, tokens):
    from unittest import mock

    from vllm_overlay_patches.health.history import History

    history = History(types.SimpleNamespace(batch_queue_size=steps_in_flight))
    for size in (5, 100_000, 8):
        step = mock.MagicMock(total_num_scheduled_tokens=size, num_scheduled_tokens={"a": size})
        history.record(step)
    assert history.tokens_in_flight() == tokens


@in_a_loop
async def test_when_only_observing_a_stuck_engine_is_counted_and_nothing_else(tmp_path):
    served, _ = start_engine(reports=tmp_path)
    seed = served.inject(partial(wait_for, tmp_path / "go on"))
    with settings(VLLM_OVERLAY="observe"):
        async with served.serving() as front_end:
            calm, blocked = (
                await served.generate(front_end),
                asyncio.ensure_future(served.generate(front_end, seed)),
            )
            await until(lambda: sample("engine_stuck"))
            later = asyncio.ensure_future(served.generate(front_end))
            assert await served.is_healthy(front_end)
            (tmp_path / "go on").touch()
            assert await blocked == await later == calm and sample("freezes_total", kind="blocked") == 1
