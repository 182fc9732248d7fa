"""transformers sets a call's truncation on the one Rust tokenizer, which another thread may be using."""

import contextlib
import copy
import threading
from collections import deque
from typing import Any

from vllm_overlay import Function, Target
from vllm_overlay_patches.compat.probes import front_end as probes

_METHODS = ("_encode_plus", "_batch_encode_plus")


def lend_copies(target: Target) -> None:
    probes.shares_one_tokenizer.require(target)
    target.after("get_cached_tokenizer", _make_it_lend)


def _make_it_lend(tokenizer: Any) -> None:
    """vLLM creates a class for each cached tokenizer, so its methods can be replaced without harm."""

    def lending(method: Function) -> Function:
        def encode(self: Any, *args: Any, **kwargs: Any) -> Any:
            if in_use.acquire(blocking=False):
                try:
                    return method(self, *args, **kwargs)
                finally:
                    in_use.release()
            # Waiting could hold up the event loop.
            twin = object.__new__(plain)
            vars(twin).update(vars(self), _tokenizer=spare(self._tokenizer))
            try:
                return method(twin, *args, **kwargs)
            finally:
                spares.append(twin._tokenizer)

        return encode

    def spare(original: object) -> object:
        with contextlib.suppress(IndexError):
            return spares.pop()
        return copy.deepcopy(original)

    plain: Any = type(tokenizer).__base__
    in_use, spares = threading.RLock(), deque[object]()
    if type(vars(tokenizer).get("_tokenizer")).__module__ == "tokenizers":
        for name in filter(lambda name: hasattr(plain, name), _METHODS):
            setattr(type(tokenizer), name, lending(getattr(plain, name)))
