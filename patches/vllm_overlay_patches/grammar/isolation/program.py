"""The program that loads the grammar libraries once, and forks a helper for each pair of handles it is sent.

It imports neither vLLM nor the overlay. A helper answers on the first handle, and dies as the second closes.
"""

import contextlib
import fcntl
import functools
import importlib
import os
import pickle
import resource
import select
import signal
import socket
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

MOST_BYTES, LONGEST_TEXT = 8 << 30, 1_000_000
TOO_LONG = "the schema grows to"
_STACK_BYTES = 7 << 20  # a little under a thread's, so that what passes here passes in the server
_TRIALS_CACHE_BYTES = 4 << 20  # it takes many times what it counts
NICENESS = 10


class _Absent(types.ModuleType):
    """xgrammar imports torch and transformers, which take seconds, for parts that are not used here."""

    __path__ = []  # noqa: RUF012

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {"__init__": lambda *_, **__: None})


class Helper:
    """The parent process can call any of these methods."""

    def __init__(self) -> None:
        self._xgrammar = importlib.import_module("xgrammar")
        self._samples: dict[bytes, Any] = {}
        self._compiled: Any = None
        self._matchers: dict[int, Any] = {}

    def call(self, module: str, path: str, arguments: bytes, wants_result: bool) -> object:
        function: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
        args, kwargs = pickle.loads(arguments)
        result = function(*args, **kwargs)
        if isinstance(result, str) and len(result) > LONGEST_TEXT:  # vLLM would go on to parse it, in Python
            raise ValueError(
                f"{TOO_LONG} {len(result)} characters, and the limit is {LONGEST_TEXT}; simplify it"
            )
        return result if wants_result else None

    def try_compiling(self, sample: bytes, method: str, arguments: bytes, allowed: float) -> float:
        """Returns the CPU time. A slow grammar is dropped from the cache, or it would seem quick later."""
        if sample not in self._samples:
            tokens, size, stops = pickle.loads(sample)
            vocabulary = [tokens.get(each, b"") for each in range(size)]
            info = self._xgrammar.TokenizerInfo(vocabulary, vocab_size=size, stop_token_ids=stops)
            options = {"max_threads": 1, "cache_limit_bytes": _TRIALS_CACHE_BYTES}
            self._samples[sample] = self._xgrammar.GrammarCompiler(info, **options)
        args, kwargs = pickle.loads(arguments)
        began = time.process_time()
        getattr(self._samples[sample], method)(*args, **kwargs)
        if (seconds := time.process_time() - began) > allowed:
            self._samples[sample].clear_cache()
        return seconds

    def compile(self, tokenizer: str, method: str, arguments: bytes) -> None:
        args, kwargs = pickle.loads(arguments)
        compiler = self._xgrammar.GrammarCompiler(self._xgrammar.TokenizerInfo.deserialize_json(tokenizer))
        self._compiled = getattr(compiler, method)(*args, **kwargs)

    def add_matcher(self, key: int, options: dict[str, Any], dropped: list[int]) -> list[int]:
        for each in dropped:
            self._matchers.pop(each, None)
        self._matchers[key] = self._xgrammar.GrammarMatcher(self._compiled, **options)
        return list(self._matchers[key].stop_token_ids)

    def match(self, key: int, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        return getattr(self._matchers[key], method)(*args, **kwargs)

    def mask(self, key: int, width: int) -> tuple[bool, bytes]:
        row = importlib.import_module("numpy").full((1, width), -1, "int32")
        return bool(self._matchers[key]._handle.fill_next_token_bitmask(row, 0, False)), row.tobytes()


def _load() -> None:
    for unwanted in ("torch", "ml_dtypes", "cuda"):
        sys.modules[unwanted] = None  # type: ignore[assignment]
    with contextlib.suppress(ImportError):  # it loads those, which is slow, unless they fail to import
        importlib.import_module("tvm_ffi")
    sys.modules.update({name: _Absent(name) for name in ("torch", "transformers")})
    helper = Helper()
    xgrammar = helper._xgrammar
    info = xgrammar.TokenizerInfo([b"a", b"b", b""], stop_token_ids=[2])
    info = xgrammar.TokenizerInfo.deserialize_json(info.serialize_json())
    helper._compiled = xgrammar.GrammarCompiler(info, max_threads=1).compile_regex("b")
    helper.add_matcher(0, {}, [])
    if int.from_bytes(helper.mask(0, 1)[1], sys.byteorder) & 0b111 != 0b010:
        raise RuntimeError("xgrammar gives a wrong mask here")


def _serve(connection: Connection) -> None:
    helper = Helper()
    while True:
        method, arguments, cpu_seconds, is_slow = connection.recv()
        work = functools.partial(getattr(helper, method), *arguments)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # its signal ends the process
        try:
            answer = _in_the_background(work) if is_slow else work(), None
        except BaseException as error:  # a Rust panic is no Exception
            kind = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
            is_plain = kind in (ValueError, TypeError)
            answer = None, (kind if is_plain else RuntimeError)(str(error) or type(error).__name__)
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(answer)


def _in_the_background(work: Any) -> object:
    """A thread has a priority of its own, and passes it on to those that it starts."""
    with ThreadPoolExecutor(1, initializer=lambda: os.nice(NICENESS)) as thread:
        return thread.submit(work).result()


def _become_a_helper(connection: int, lifeline: int) -> None:
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)  # SIGIO ends it, even within native code
    watch = select.poll()
    watch.register(lifeline)
    if not watch.poll(0):
        with contextlib.suppress(OSError, ValueError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_serve, Connection(connection)).exception()


def _fork_helpers(server: socket.socket) -> None:
    while handles := socket.recv_fds(server, 1, 2)[1]:
        if not os.fork():
            try:
                server.close()
                _become_a_helper(*handles)
            finally:
                os._exit(0)
        for handle in handles:
            os.close(handle)


if __name__ == "__main__":
    # The first four are sent to the whole process group, and the server may still have requests to finish.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD):
        signal.signal(ignored, signal.SIG_IGN)
    for deadly in (signal.SIGIO, signal.SIGPROF):
        signal.signal(deadly, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(_STACK_BYTES)
    _load()
    with socket.socket(fileno=0) as parent, contextlib.suppress(ConnectionError):
        parent.send(b"!")
        _fork_helpers(parent)
