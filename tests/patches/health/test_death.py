"""How `vllm serve` ends when a process dies under it."""

import asyncio
import os
import signal

import psutil
import pytest

from tests.support.health import engine_process, executor, reports_in, start_engine

pytestmark = [pytest.mark.with_fakes, pytest.mark.releases("0.19, 0.26-"), pytest.mark.mainly_on("newest")]


def exit_status(scenario, **options):
    from vllm_overlay_patches.fakes import launched

    return launched.exit_status(scenario, **options)


def last_line(log):
    return log.getvalue().splitlines()[-1]


@pytest.mark.parametrize(
    ("action", "cause"),
    [("be_killed", "was killed by SIGKILL"), ("crash", "was killed by SIGSEGV")],
)
def test_a_worker_that_dies_is_named(action, cause, tmp_path):
    served, log = start_engine(reports=tmp_path)
    seed = served.inject(getattr(served, action))
    assert exit_status(lambda front_end: served.generate(front_end, seed), executor=executor("mp")) == 1
    assert "Worker" in last_line(log) and cause in last_line(log)
    [report] = reports_in(tmp_path)
    assert cause in report["summary"] and report["steps"]
    assert (" in crash" in str(report["stacks"])) == (action == "crash")


def test_a_worker_whose_loop_raises_is_named_with_its_error(tmp_path):
    from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

    def break_the_queue():
        MessageQueue.dequeue = lambda *_, **__: 1 / 0

    served, log = start_engine(reports=tmp_path)
    seed = served.inject(break_the_queue)
    assert exit_status(lambda front_end: served.generate(front_end, seed), executor=executor("mp")) == 1
    assert "Worker" in last_line(log) and last_line(log).endswith("died of ZeroDivisionError")


def test_a_workers_own_error_comes_first_in_the_report(tmp_path):
    served, log = start_engine(reports=tmp_path)
    seed = served.inject(served.lose_the_device)
    assert exit_status(lambda front_end: served.generate(front_end, seed), executor=executor("mp")) == 1
    assert "illegal memory access" in last_line(log)
    [report] = reports_in(tmp_path)
    assert report["errors"][0]["frames"][-1]["function"] == "lose_the_device"


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM])
def test_an_idle_engine_that_is_ended_alone_fails_the_server(sent, tmp_path):
    served, log = start_engine(reports=tmp_path)

    async def end_it(front_end):
        await served.generate(front_end)
        await asyncio.sleep(0.5)  # Python can miss a signal that comes just as it starts to wait
        engine_process(front_end).send_signal(sent)

    assert exit_status(end_it) == 1
    assert "EngineCore" in last_line(log) and len(reports_in(tmp_path)) == 1


@pytest.mark.parametrize("oom_kills", [3, 4])
def test_the_oom_killer_is_named_only_if_the_cgroup_has_counted_a_kill(oom_kills, tmp_path):
    from vllm_overlay_patches.common import cgroup

    _, log = start_engine(reports=tmp_path)
    cgroup.MOUNT, cgroup.MEMBERSHIP = tmp_path, tmp_path / "cgroup"
    cgroup.MEMBERSHIP.write_text("0::/\n")
    (tmp_path / "memory.max").write_text(f"{8 << 30}\n")
    (tmp_path / "memory.events").write_text("oom 3\noom_kill 3\n")

    async def kill(front_end):
        (tmp_path / "memory.events").write_text(f"oom 3\noom_kill {oom_kills}\n")
        engine_process(front_end).kill()

    assert exit_status(kill) == 1
    expected = ", from the kernel's OOM killer (the cgroup's limit is 8.0 GiB)" if oom_kills == 4 else ""
    assert last_line(log).endswith(f"was killed by SIGKILL{expected}")


@pytest.mark.parametrize("kind", ["uni", "mp"])
@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_every_process_is_a_requested_shutdown(kind, sent, tmp_path):
    served, log = start_engine(reports=tmp_path)

    async def stop_all(front_end):
        client = asyncio.create_task(served.generate(front_end, max_tokens=200))
        await served.generate(front_end)
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            os.kill(process.pid, sent)
        await client

    assert exit_status(stop_all, executor=executor(kind)) == 0
    assert "the server stops" not in log.getvalue() and not reports_in(tmp_path)
