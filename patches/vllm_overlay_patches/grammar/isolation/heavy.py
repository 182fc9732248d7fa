"""xgrammar cannot be stopped, and what it compiles takes longer to send than to make.

So a grammar is first tried in a helper, on samples of the vocabulary. If the whole would be quick, the engine
compiles it as on stock. Any other is compiled in a helper of its own, which holds it and its matchers. That
shows it to be safe, so the engine then compiles a copy in the background, and the helper can end.
"""

import contextlib
import functools
import hashlib
import itertools
import pickle
import re
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from cachetools import LRUCache

from vllm_overlay_patches.grammar.isolation import helpers, jobs
from vllm_overlay_patches.grammar.isolation.promotion import Promoter

MOST_HELD = 8
"""At most this many helper processes hold a compiled grammar at once."""
_SAMPLED_TOKENS, _KEPT_AS_SAFE = (256, 2048), 65_536
_CPU_SECONDS_IN_THE_ENGINE = 5
_MARKER = re.compile(rb"[<\[].{3,}[>\]]")
_SECONDS_PER_TOKEN = 60


class Grammar:
    """Takes the place of a compiled grammar that is held in a helper process."""

    def __init__(self, helper: helpers.Helper) -> None:
        self.helper, self.keys, self.dropped = helper, itertools.count(), deque[int]()

    def ask(self, method: str, *arguments: object) -> Any:
        def look() -> None:
            if time.monotonic() > deadline:
                raise RuntimeError(f"the grammar takes over {_SECONDS_PER_TOKEN} s for a token")

        deadline = time.monotonic() + _SECONDS_PER_TOKEN
        return self.helper.ask(method, *arguments, look=look)


class Matcher:
    def __init__(self, grammar: Grammar, **options: object) -> None:
        self._grammar, self._key, dropped = grammar, next(grammar.keys), list[int]()
        weakref.finalize(self, grammar.dropped.append, self._key)
        with contextlib.suppress(IndexError):
            while True:
                dropped.append(grammar.dropped.popleft())
        self.stop_token_ids = grammar.ask("add_matcher", self._key, options, dropped)

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> bool:
        is_needed, row = self._grammar.ask("mask", self._key, bitmask.shape[-1])
        bitmask.numpy()[index] = np.frombuffer(row, np.int32)
        return bool(is_needed)

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return lambda *args, **kwargs: self._grammar.ask("match", self._key, method, args, kwargs)


def matcher(stock: Any, grammar: Any, *args: object, **options: object) -> object:
    return (Matcher if isinstance(grammar, Grammar) else stock)(grammar, *args, **options)


class Compiler:
    def __init__(self, stock: Any, tokenizer_info: Any, *args: object, **options: object) -> None:
        self._compiler, self._info = stock(tokenizer_info, *args, **options), tokenizer_info
        self._samples = _samples_of(tokenizer_info)
        self._lock = threading.Lock()
        self._safe = LRUCache[bytes, bool](_KEPT_AS_SAFE)
        """The grammars that the engine may compile itself. xgrammar's own cache keeps the results."""
        self._held = weakref.WeakSet[Grammar]()
        """The grammars in helpers. A helper ends once its grammar is unused and not awaiting promotion."""
        self._awaiting_promotion = LRUCache[bytes, Grammar](MOST_HELD // 2)
        self._promoter = Promoter()

    def __getattr__(self, name: str) -> Any:
        job = jobs.current.get()
        if job and name.startswith("compile_"):
            return functools.partial(self._compile, job, name)
        return getattr(self._compiler, name)

    def _compile(self, job: jobs.Job, method: str, *args: object, **kwargs: object) -> object:
        here = functools.partial(getattr(self._compiler, method), *args, **kwargs)
        arguments = pickle.dumps((args, kwargs))
        key = hashlib.sha256(method.encode() + arguments).digest()
        with self._lock:
            is_safe, held = self._safe.get(key), self._awaiting_promotion.get(key)
        if held and held.helper.is_alive():
            return held
        if is_safe:
            return here()
        if not self._is_light(job, method, arguments):
            grammar = Grammar(job.slowly(len(arguments), "compile", self._tokenizer, method, arguments)[1])
            if self._hold(key, grammar, here):
                return grammar
            del grammar  # which ends its helper
        with jobs.in_this_process.place(job, len(arguments)):
            compiled = here()
        with self._lock:
            self._safe[key] = True
        return compiled

    def _hold(self, key: bytes, grammar: Grammar, compile_here: Callable[[], object]) -> bool:
        """Returns False if there are already too many helpers for this one to stay."""

        def promote() -> None:
            try:
                compile_here()
            finally:
                with self._lock:
                    self._awaiting_promotion.pop(key, None)

        with self._lock:
            if len(self._held) >= MOST_HELD:
                return False
            self._safe[key] = True
            self._awaiting_promotion[key] = grammar
            self._held.add(grammar)
        self._promoter.add(promote)
        return True

    def _is_light(self, job: jobs.Job, method: str, arguments: bytes) -> bool:
        """Estimates the compile time from two samples of the vocabulary, since part of it is a fixed cost."""
        tried = seconds = 0.0
        try:
            for share, sample in self._samples:
                allowed = seconds + (share - tried) * _CPU_SECONDS_IN_THE_ENGINE
                seconds = job.quickly(len(arguments), "try_compiling", sample, method, arguments, allowed)
                if seconds <= allowed:
                    return True
                tried = share
        except Exception:  # the sample may be the cause; if not, the error comes again
            job.look()
        return False

    @functools.cached_property
    def _tokenizer(self) -> str:
        return str(self._info.serialize_json())


def _samples_of(info: Any) -> list[tuple[float, bytes]]:
    """Returns each sample's share of the vocabulary, and its tokens. Those for structural tags are kept."""

    def sample(step: int) -> bytes:
        tokens = dict(itertools.islice(enumerate(vocabulary), 0, None, step)) | markers
        return pickle.dumps((tokens, info.vocab_size, list(info.stop_token_ids)))

    vocabulary = info.decoded_vocab
    markers = {at: text for at, text in enumerate(vocabulary) if _MARKER.fullmatch(text)}
    steps = (max(1, len(vocabulary) // count) for count in _SAMPLED_TOKENS)
    return [(1 / step, sample(step)) for step in steps]
