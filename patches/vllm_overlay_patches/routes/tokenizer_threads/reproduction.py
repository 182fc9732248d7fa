"""One request is tokenized after another has set its truncation, and before that one has been encoded."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

from vllm.tokenizers import get_tokenizer, hf

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.model import model_folder

_TEXT = "and so on " * 10


def _beside(other: dict[str, Any]) -> None:
    def let_the_other_in(self: object, *args: Any, **kwargs: Any) -> None:
        set_truncation(self, *args, **kwargs)
        if waiting:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(tokenizer, _TEXT, **waiting.pop()).result()

    tokenizer = get_tokenizer(model_folder())
    getattr(hf, "maybe_make_thread_pool", id)(tokenizer)  # as the renderer does
    owner: Any = next(each for each in type(tokenizer).__mro__ if "set_truncation_and_padding" in vars(each))
    whole, waiting, set_truncation = tokenizer.encode(_TEXT), [other], owner.set_truncation_and_padding
    with mock.patch.object(owner, "set_truncation_and_padding", let_the_other_in):
        tokens = tokenizer.encode(_TEXT)
    if tokens != whole:
        raise Fault(f"a prompt of {len(whole)} tokens is cut to {len(tokens)}")


CASES = Cases(SCRIPTED_MODEL, partial(_beside, {}))
CASES.add("the other one is truncated", _beside, {"truncation": True, "max_length": 3})
