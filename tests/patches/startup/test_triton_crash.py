import logging
import os
import pickle
import resource
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.packages import write_modules

pytestmark = [pytest.mark.with_pretend_cuda, pytest.mark.releases("0.26-"), pytest.mark.mainly_on("0.26")]
# On a fast core too, LLVM must be busy with it for several times as long as `signal_mid_compile` waits.
SLOW_KERNEL = """
import triton
import triton.language as tl

@triton.jit
def slow(values):
    x = tl.load(values + tl.arange(0, 1024))
    for i in tl.static_range(600):
        x = tl.where(x > i, x * x, x + 1.5)
    tl.store(values + tl.arange(0, 1024), x)
"""


def fresh_start():
    from vllm_overlay_patches.fakes import kernels

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    kernels.use_an_empty_cache()
    warnings = []
    logging.getLogger("vllm_overlay").addFilter(lambda record: warnings.append(record.getMessage()))
    return kernels, warnings


def generators(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        try:
            found += [child] if "generator.py" in " ".join(child.cmdline()) else []
        except psutil.Error:
            continue
    return found


def in_place(function):
    """What stock Triton gives."""
    from triton._C.libtriton import llvm

    from vllm_overlay_patches.fakes import kernels

    patched = llvm.translate_to_asm
    llvm.translate_to_asm = patched.__wrapped__
    kernels.use_an_empty_cache()
    try:
        return function()
    finally:
        llvm.translate_to_asm = patched
        kernels.use_an_empty_cache()


def slow_kernel(folder):
    write_modules(folder, slow_kernel=SLOW_KERNEL)
    sys.path.insert(0, str(folder))
    return __import__("slow_kernel").slow


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def signal_mid_compile(generator, number):
    idle = generator.cpu_times().user

    def watch():
        wait_for(lambda: generator.cpu_times().user > idle + 0.025)
        generator.send_signal(number)

    threading.Thread(target=watch, daemon=True).start()


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_vllms_kernels_compile_to_the_same_code_in_one_reused_process():
    from tests.support import real_kernels

    def code():
        return [(each.asm["ptx"], each.kernel) for _, each in real_kernels.compile_some(20)]

    kernels, warnings = fresh_start()
    kernels.compile_kernel()
    first = generators()
    assert code() == in_place(code)
    assert len(first) == 1 and generators() == first and not warnings


def test_amd_code_is_the_same():
    from triton.backends.compiler import GPUTarget

    kernels, _ = fresh_start()

    def code():
        return kernels.compile_kernel(target=GPUTarget("hip", "gfx942", 64)).asm["amdgcn"]

    assert code() == in_place(code) and generators()


def test_a_switch_of_llvm_that_is_set_later_is_followed():
    kernels, _ = fresh_start()
    optimised = kernels.compile_kernel().asm["ptx"]
    os.environ["DISABLE_LLVM_OPT"] = "1"
    plain = kernels.compile_kernel().asm["ptx"]
    assert plain == in_place(lambda: kernels.compile_kernel().asm["ptx"]) != optimised


def test_a_segfault_mid_compile_is_retried_with_identical_ptx(tmp_path):
    kernels, warnings = fresh_start()
    kernel = slow_kernel(tmp_path)
    expected = in_place(lambda: kernels.compile_kernel(kernel).asm["ptx"])
    kernels.compile_kernel()
    (victim,) = generators()
    signal_mid_compile(victim, signal.SIGSEGV)
    assert kernels.compile_kernel(kernel).asm["ptx"] == expected
    (warning,) = warnings
    assert "kernel slow for sm_89, was killed by SIGSEGV" in warning and warning.endswith("finished")
    assert len(generators()) == 1 and victim not in generators()


def test_a_second_crash_is_an_ordinary_exception_that_says_everything():
    kernels, _ = fresh_start()
    with pytest.raises(RuntimeError) as raised:
        kernels.compile_kernel(target=kernels.UNKNOWN_TO_LLVM)
    message = str(pickle.loads(pickle.dumps(raised.value)))
    for part in ("kernel add_up", "for sm_99", "SIGABRT", "LLVM ERROR: Cannot select", "The retry"):
        assert part in message
    assert not generators()
    assert kernels.compile_kernel().kernel


def test_a_compile_that_never_ends_is_given_up():
    from vllm_overlay_patches.startup.triton_crash import processes

    kernels, _ = fresh_start()
    kernels.compile_kernel()
    kernels.use_an_empty_cache()
    generators()[0].suspend()
    processes.SECONDS_PER_KERNEL = 0.2
    with pytest.raises(RuntimeError, match=r"add_up for sm_89, did not finish in 0\.2 s"):
        kernels.compile_kernel()
    assert not generators()


def test_a_process_that_died_while_idle_is_replaced_quietly():
    kernels, warnings = fresh_start()
    kernels.compile_kernel()
    (idle,) = generators()
    idle.kill()
    wait_for(lambda: gone(idle))
    kernels.use_an_empty_cache()
    assert kernels.compile_kernel().kernel and not warnings


def test_threads_get_their_own_answers_and_may_end():
    import triton

    from tests.support import real_kernels

    _, warnings = fresh_start()
    expected = in_place(lambda: real_kernels.compile_some(10))
    with ThreadPoolExecutor(6) as pool:
        compiled = list(pool.map(lambda pair: triton.compile(pair[0], real_kernels.HOPPER), expected))
    assert [each.asm["ptx"] for each in compiled] == [each.asm["ptx"] for _, each in expected]
    assert 1 <= len(generators()) <= 4 and not warnings


@pytest.mark.parametrize("ending", ["exits", "is killed", "is killed mid-compile", "leaves a forked child"])
def test_the_process_goes_with_its_parent(tmp_path, ending):
    kernels, _ = fresh_start()
    kernel = slow_kernel(tmp_path)
    (ready, say_ready), (go_on, say_go_on), (finished, say_finished) = os.pipe(), os.pipe(), os.pipe()
    if not (parent := os.fork()):
        os.close(say_finished)
        kernels.compile_kernel()
        if ending == "leaves a forked child" and not os.fork():
            os.read(finished, 1)
            os._exit(0)
        os.write(say_ready, b".")
        os.read(go_on, 1)
        if ending == "is killed mid-compile":
            kernels.compile_kernel(kernel)
        os._exit(0)
    os.read(ready, 1)
    (generator,) = generators(parent)
    if ending == "is killed mid-compile":
        signal_mid_compile(generator, signal.SIGSTOP)
        os.write(say_go_on, b".")
        wait_for(lambda: generator.status() == psutil.STATUS_STOPPED)
    if ending == "exits":
        os.write(say_go_on, b".")
    else:
        os.kill(parent, signal.SIGKILL)
    os.waitpid(parent, 0)
    if ending == "is killed mid-compile":
        spent = generator.cpu_times().user
        generator.resume()
        wait_for(lambda: gone(generator) or generator.cpu_times().user > spent + 0.05)
        assert gone(generator), "it went on compiling"
    wait_for(lambda: gone(generator))


def test_a_forked_child_starts_its_own_process():
    from vllm_overlay.proof.forking import run_forked

    kernels, warnings = fresh_start()
    ptx = kernels.compile_kernel().asm["ptx"]
    before = generators()

    def compile_again():
        kernels.use_an_empty_cache()
        assert kernels.compile_kernel().asm["ptx"] == ptx and len(generators()) == 1

    assert run_forked(compile_again) is None
    compile_again()
    assert generators() == before and not warnings


@pytest.mark.parametrize("python", ["/nonexistent/python", "/bin/false", None])
def test_without_a_child_process_it_compiles_in_place(python):
    kernels, warnings = fresh_start()
    expected = in_place(lambda: kernels.compile_kernel().asm["ptx"])
    sys.executable = python
    for _ in range(2):
        kernels.use_an_empty_cache()
        assert kernels.compile_kernel().asm["ptx"] == expected
    (warning,) = warnings
    assert "compiles in place" in warning


def test_a_kernel_that_has_crashed_is_not_retried_in_place():
    kernels, _ = fresh_start()
    kernels.compile_kernel()
    sys.executable = "/nonexistent/python"
    with pytest.raises(RuntimeError, match=r"SIGABRT.*No process could be started for a retry"):
        kernels.compile_kernel(target=kernels.UNKNOWN_TO_LLVM)


def test_a_wrong_call_raises_what_stock_raises():
    from triton._C.libtriton import llvm

    with pytest.raises(TypeError, match="incompatible function arguments"):
        llvm.translate_to_asm("", "nvptx64-nvidia-cuda", "sm_89")


def test_a_warm_cache_starts_no_process():
    from vllm_overlay.proof.forking import run_forked

    kernels, _ = fresh_start()
    assert run_forked(kernels.compile_kernel) is None
    assert kernels.compile_kernel().kernel and not psutil.Process().children()


def test_a_default_socket_timeout_changes_nothing():
    kernels, warnings = fresh_start()
    socket.setdefaulttimeout(30)
    ptx, helpers = kernels.compile_kernel().asm["ptx"], generators()
    kernels.use_an_empty_cache()
    assert kernels.compile_kernel().asm["ptx"] == ptx
    assert len(helpers) == 1 and generators() == helpers and not warnings


def test_the_process_stays_in_the_servers_session_and_leaves_its_signals_to_the_server():
    kernels, warnings = fresh_start()
    kernels.compile_kernel()
    (generator,) = generators()
    assert (os.getsid(generator.pid), os.getpgid(generator.pid)) == (os.getsid(0), os.getpgid(0))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        generator.send_signal(number)
    kernels.use_an_empty_cache()
    kernels.compile_kernel()
    assert generators() == [generator] and not warnings
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
