"""Real processes and the real multiprocessing, with toy modules in place of the engine's."""

import gc
import json
import multiprocessing
import os
import resource
import sys
import time
from multiprocessing import util

import pytest

from tests.support.packages import write_modules
from vllm_overlay import messages
from vllm_overlay_patches.startup.head_start import collector, variables
from vllm_overlay_patches.startup.head_start.early_process import EarlyProcess, Unfit

ENGINE = """
import gc, json, os, resource, sys
from vllm_overlay import warn_once

AT_IMPORT = os.environ.get("VLLM_READ_AT_IMPORT")
os.environ.setdefault("SET_BY_AN_IMPORT", "1")
warn_once("both would say this")
warn_once("only the engine says this")

def run(pipe):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    threads = getattr(sys.modules.get("torch"), "threads", None)
    if inductor := sys.modules.get("torch._inductor.config"):
        threads = [threads, inductor.cpp.dynamic_threads]
    pipe.send(json.dumps([dict(os.environ), limit, sys.argv, sys.path, gc.isenabled(), threads]))
    sys.exit(7)
"""
TORCH = "def set_num_threads(count):\n    globals()['threads'] = count"


def run_engine(pipe):
    import toy_engine

    toy_engine.run(pipe)


@pytest.fixture
def start(tmp_path, monkeypatch):
    write_modules(tmp_path, toy_engine=ENGINE, failing="raise ImportError('no kernel')")
    (tmp_path / "torch/_inductor").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").write_text(TORCH)
    (tmp_path / "torch/_inductor/config.py").write_text("class cpp: dynamic_threads = False")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv(messages.ALREADY_SAID, "")
    monkeypatch.delenv(variables.THREADS, raising=False)
    started = []
    yield lambda module="toy_engine": started.append(EarlyProcess([module])) or started[-1]
    for each in started:
        each.dismiss()


def spawn(early=None):
    """What the engine's process sees, and its exit status."""
    context, usual = multiprocessing.get_context("spawn"), util.spawnv_passfds

    def hand_over(path, arguments, descriptors):
        if early is None or arguments[-1] != "--multiprocessing-fork":
            return usual(path, arguments, descriptors)
        early.take_over(arguments, descriptors)
        return early.pid

    ours, theirs = context.Pipe()
    with pytest.MonkeyPatch.context() as patch, ours, theirs:
        patch.setattr(util, "spawnv_passfds", hand_over)
        process = context.Process(target=run_engine, args=[theirs])
        process.start()
        assert ours.poll(60)
        seen = json.loads(ours.recv())
        process.join()
    assert early is None or process.pid == early.pid
    return *seen, process.exitcode


def test_it_sees_what_a_spawned_process_sees(start, monkeypatch):
    early, limits = start(), resource.getrlimit(resource.RLIMIT_NOFILE)
    monkeypatch.setenv("VLLM_READ_LATER", "yes")
    monkeypatch.setenv("SET_BY_AN_IMPORT", "1")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/no/such/folder:{os.environ.get('LD_LIBRARY_PATH', '')}")
    monkeypatch.setattr(sys, "argv", ["vllm", "serve", "café"])
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[0] - 1, limits[1]))
    try:
        assert (seen := spawn(early)) == spawn()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (seen[0]["VLLM_READ_LATER"], seen[1], seen[-1]) == ("yes", limits[0] - 1, 7)


def test_a_warning_is_still_given_once(start, capfd):
    early = start()
    messages.first_time("both would say this")
    spawn(early)
    said = capfd.readouterr().err
    assert "both would" not in said and said.count("only the engine") == 1


def test_the_threads_that_vllm_chooses_are_set_through_torch(start, monkeypatch):
    early = start()
    monkeypatch.setenv(variables.THREADS, "3")
    monkeypatch.setenv("VLLM_OMP_NUM_THREADS_SET_BY_VLLM", "1")
    monkeypatch.setenv(variables.DYNAMIC_THREADS, "1")
    assert spawn(early)[-2] == [3, True]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VLLM_READ_AT_IMPORT", "1"),
        ("SET_BY_AN_IMPORT", "2"),
        ("CUDA_VISIBLE_DEVICES", "3"),
        ("OMP_NUM_THREADS", "3"),
        ("LD_PRELOAD", "libm.so.6"),
        ("LD_LIBRARY_PATH", "/"),
    ],
)
def test_a_variable_that_comes_too_late_is_named(start, monkeypatch, name, value):
    early = start()
    monkeypatch.setenv(name, value)
    with pytest.raises(Unfit, match=f"^{name} changed"):
        spawn(early)


@pytest.mark.parametrize("name", ["CUTE_DSL_CACHE_DIR", "GPU_PINNED_MIN_XFER_SIZE"])
def test_a_variable_that_no_library_has_read_yet_is_in_time(name):
    assert list(variables.too_late({}, {}, {name: "1"}, read=())) == []
    assert list(variables.too_late({}, {}, {name: "1"}, read=[name])) == [name]


def test_rocm_has_read_its_variables_once_its_device_is_open(monkeypatch):
    monkeypatch.setattr(variables, "open_files", lambda: ["/dev/kfd"])
    assert list(variables.too_late({}, {}, {"GPU_PINNED_MIN_XFER_SIZE": "1"}, read=()))


def test_another_folder_or_interpreter_is_refused(start, monkeypatch, tmp_path):
    early = start()
    with pytest.raises(Unfit, match="another program"):
        early.take_over(["numactl", "-c", "pass", "--multiprocessing-fork"], [])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Unfit, match="inherits"):
        spawn(early)


def test_a_descriptor_in_use_is_not_overwritten(start):
    with pytest.raises(Unfit, match="taken"):
        start().take_over(multiprocessing.spawn.get_command_line(), [1])


@pytest.mark.parametrize("ended_already", [False, True])
def test_a_failed_import_is_left_for_the_real_engine_to_show(start, capfd, ended_already):
    early = start("failing")
    if ended_already:
        os.waitid(os.P_PID, early.pid, os.WEXITED | os.WNOWAIT)
    with pytest.raises(Unfit, match=r"no kernel|gone"):
        spawn(early)
    assert "Traceback" not in capfd.readouterr().err


def test_it_ends_when_the_front_end_is_gone(start):
    early = start()
    early._pipe.close()
    for _ in range(600):
        if os.waitid(os.P_PID, early.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return
        time.sleep(0.1)
    pytest.fail("it still runs")


@pytest.mark.parametrize("enabled", [False, True])
def test_the_collector_goes_on_but_skips_what_was_imported(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(ImportError), collector.paused():
            assert not gc.isenabled()
            raise ImportError
        assert gc.isenabled() == enabled and bool(gc.get_freeze_count()) == enabled
    finally:
        gc.unfreeze()
        gc.enable()
