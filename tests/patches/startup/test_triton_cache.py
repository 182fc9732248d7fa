import errno
import json
import logging
import multiprocessing
import os
import shutil
import sysconfig
import tempfile
import time
from pathlib import Path

import pytest

pytestmark = [pytest.mark.with_pretend_cuda, pytest.mark.releases("0.26-")]
MEMBERS = ("__grp__add_up.json", "add_up.json", "add_up.cubin")
HARMS = {
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "missing": Path.unlink,
}


class Cache:
    """A warm cache of one kernel, with counts of what has happened since."""

    def __init__(self):
        import triton

        from vllm_overlay_patches.fakes import kernels

        self.folder = kernels.use_an_empty_cache()
        self.compile = lambda: kernels.compile_kernel().kernel
        self.binary = self.compile()
        self._compiles, self._warnings = (multiprocessing.Value("i") for _ in range(2))
        self.last_warning = None
        triton.knobs.compilation.listener = lambda cache_hit, **_: self._count(self._compiles, not cache_hit)
        logging.getLogger("vllm_overlay").addFilter(self._note_warning)

    def _count(self, counter, amount):
        with counter.get_lock():
            counter.value += amount

    def _note_warning(self, record):
        self._count(self._warnings, 1)
        self.last_warning = record.getMessage()

    def file(self, name):
        (file,) = self.folder.rglob(name)
        return file

    def compiles_and_warnings(self):
        return self._compiles.value, self._warnings.value

    def contents(self):
        return {file: file.read_bytes() for file in self.folder.rglob("*") if file.is_file()}


def make_read_only(folder):
    """Root ignores permissions, so writes are refused as a read-only mount would refuse them."""
    import sys

    def refuse(event, arguments):
        opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        creates = event == "os.mkdir" and not os.path.exists(arguments[0])
        if (opens_to_write or creates) and str(arguments[0]).startswith(str(folder)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    sys.addaudithook(refuse)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("member", MEMBERS)
def test_damage_costs_one_compile_and_one_warning(member, harm):
    cache = Cache()
    HARMS[harm](cache.file(member))
    assert [cache.compile(), cache.compile()] == [cache.binary] * 2
    assert cache.compiles_and_warnings() == (1, 1) and member in cache.last_warning
    assert cache.file("add_up.cubin").read_bytes() == cache.binary


@pytest.mark.parametrize("content", ["null", "[]", '{"child_paths": 3}', '{"child_paths": {"a": null}}'])
def test_a_group_file_of_the_wrong_shape(content):
    cache = Cache()
    cache.file(MEMBERS[0]).write_text(content)
    assert cache.compile() == cache.binary and cache.compiles_and_warnings() == (1, 1)


def test_a_cut_at_any_byte_is_seen(tmp_path):
    from triton.backends.compiler import GPUTarget

    from vllm_overlay_patches.fakes import kernels
    from vllm_overlay_patches.startup.triton_cache.damage import in_file

    targets = {"cubin": kernels.ADA, "hsaco": GPUTarget("hip", "gfx942", 64)}
    for suffix, target in targets.items():
        file = tmp_path / f"kernel.{suffix}"
        file.write_bytes(kernels.compile_kernel(target=target).kernel)
        assert in_file(str(file)) is None
        for length in reversed(range(file.stat().st_size)):
            os.truncate(file, length)
            assert in_file(str(file)), (suffix, length)


@pytest.mark.parametrize("member", MEMBERS)
def test_workers_that_meet_it_at_once_share_one_compile(member):
    cache = Cache()
    HARMS["empty"](cache.file(member))
    fork = multiprocessing.get_context("fork")
    together = fork.Barrier(4)

    def work():
        together.wait(60)
        assert cache.compile() == cache.binary

    workers = [fork.Process(target=work) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(200)
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert cache.compiles_and_warnings() == (1, 1)


def test_a_worker_that_never_finishes_its_repair_does_not_hold_the_others():
    from vllm_overlay_patches.startup.triton_cache import repair

    cache = Cache()
    file = cache.file("add_up.json")
    HARMS["empty"](file)
    stuck = repair.Turn(str(file.parent))
    repair.SECONDS_TO_WAIT = 0.1
    assert cache.compile() == cache.binary
    stuck.end()


@pytest.mark.parametrize("member", MEMBERS)
def test_a_read_only_cache(member):
    cache = Cache()
    HARMS["empty"](cache.file(member))
    before = cache.contents()
    make_read_only(cache.folder)
    assert [cache.compile(), cache.compile()] == [cache.binary] * 2
    assert cache.compiles_and_warnings() == (1, 1) and "cannot be written to" in cache.last_warning
    assert cache.contents() == before


def test_a_sound_cache_is_neither_rebuilt_nor_written_to():
    cache = Cache()
    make_read_only(cache.folder)
    assert cache.compile() == cache.binary and cache.compiles_and_warnings() == (0, 0)


def test_a_cache_that_was_moved_misses_quietly_as_on_stock():
    cache = Cache()
    os.environ["TRITON_CACHE_DIR"] = shutil.move(cache.folder, tempfile.mkdtemp())
    assert cache.compile() == cache.binary and cache.compiles_and_warnings() == (1, 0)


def test_damaged_autotuning_results_are_measured_again():
    import triton

    from vllm_overlay_patches.fakes import kernels
    from vllm_overlay_patches.fakes.worker import Inert

    cache = Cache()
    triton.runtime.driver.set_active(Inert(get_current_target=lambda: kernels.ADA))
    configs = [triton.Config({}, num_warps=warps) for warps in (1, 2)]
    tuner = triton.autotune(configs, key=[], do_bench=time.time)(kernels.add_up)
    tuner.configs_timings = {config: [config.num_warps] for config in configs}

    def found_on_disk():
        return tuner.check_disk_cache(("key",), configs, bench_fn=lambda: None)

    assert [found_on_disk(), found_on_disk()] == [False, True]
    HARMS["truncated"](cache.file("*.autotune.json"))
    assert [found_on_disk(), found_on_disk()] == [False, True]
    assert json.loads(cache.file("*.autotune.json").read_text())["key"] == ["key"]


def test_a_truncated_launcher_is_never_loaded():
    """Loading half of a shared library ends the process with SIGBUS."""
    import xgrammar
    from triton.runtime.cache import get_cache_manager

    cache, name = Cache(), f"launcher{sysconfig.get_config_var('EXT_SUFFIX')}"
    library = next(Path(xgrammar.__file__).parent.rglob("*.so")).read_bytes()
    path = get_cache_manager("ab" * 32).put(library, name)
    assert get_cache_manager("ab" * 32).get_file(name) == path
    os.truncate(path, len(library) // 2)
    assert get_cache_manager("ab" * 32).get_file(name) is None and name in cache.last_warning
