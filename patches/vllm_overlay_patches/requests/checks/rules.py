"""What the engine assumes of a request, and admission leaves unchecked in some release."""

import functools
import importlib
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import msgspec

Problem = tuple[str, str]
"""A parameter, and what is wrong with it."""

_SENT_BESIDE_PARAMS = ("request_id", "cache_salt", "priority", "trace_headers")
# Logits are scaled by these in float32, and must stay finite.
_LARGEST_FACTOR = 1e35


def in_bad_words(params: Any, tokenizer: Any) -> Iterator[Problem]:
    for word in params.bad_words or () if tokenizer is not None else ():
        if _unsendable(word) or not (
            word.strip() or tokenizer.encode(word.lstrip(), add_special_tokens=False)
        ):
            yield "bad_words", f"holds {word!a:.40}, which is blank or not valid Unicode"


def in_values(request: Any, config: Any) -> Iterator[Problem]:
    """Each of these indexes outside a tensor, which on a GPU ends the engine, or turns the logits to NaN."""
    size = config.model_config.get_vocab_size()
    if prompt := request.prompt_token_ids:
        # An image's placeholders may lie beyond the embeddings, and so may a LoRA's own tokens.
        may_exceed = config.model_config.is_multimodal_model or request.lora_request
        if min(prompt) < 0 or (not may_exceed and max(prompt) >= size):
            yield from _outside("prompt", prompt, size)
    if (params := request.sampling_params) is None:
        return
    if params.min_tokens:  # only then are they looked up
        yield from _outside("stop_token_ids", params.all_stop_token_ids, size)
    for name in ("allowed_token_ids", "logprob_token_ids"):
        yield from _outside(name, getattr(params, name, None) or (), size)
    for name, least in (("temperature", 0), ("repetition_penalty", 1 / _LARGEST_FACTOR)):
        if not least <= (value := getattr(params, name)) <= _LARGEST_FACTOR:
            yield name, f"is {value}, and must be between {least:g} and {_LARGEST_FACTOR:g}"
    if any(bias != bias or bias > _LARGEST_FACTOR for bias in (params.logit_bias or {}).values()):
        yield "logit_bias", f"holds a bias that is not a number, or is over {_LARGEST_FACTOR:g}"


def in_lengths(request: Any, config: Any) -> Iterator[Problem]:
    params, prompt = request.sampling_params, request.prompt_token_ids
    if params is not None and params.min_tokens:
        room = config.model_config.max_model_len - len(request.prompt_embeds if prompt is None else prompt)
        if params.min_tokens > room and _waits_beyond_the_context():
            yield "min_tokens", f"is {params.min_tokens}, and only {room} tokens fit after the prompt"


@functools.cache
def _waits_beyond_the_context() -> bool:
    """Whether this vLLM keeps a request whose context is full, for tokens that it can never get."""
    full = SimpleNamespace(
        sampling_params=importlib.import_module("vllm").SamplingParams(min_tokens=2, max_tokens=2),
        pooling_params=None,
        eos_token_id=None,
        output_token_ids=[1],
        num_output_tokens=1,
        num_tokens=8,
        max_tokens=2,
    )
    return not importlib.import_module("vllm.v1.core.sched.utils").check_stop(full, full.num_tokens)


def _outside(name: str, tokens: Iterable[int], size: int) -> Iterator[Problem]:
    for token in tokens:
        if not 0 <= token < size:
            yield name, f"holds the token id {token}, and the model's ids are 0 to {size - 1}"


def in_transport(request: Any) -> Iterator[Problem]:
    """The engine core is sent MessagePack, and validates the parameters again as it reads them."""
    for name in _SENT_BESIDE_PARAMS:
        if why := _unsendable(getattr(request, name, None)):
            yield name, why
    if (params := request.sampling_params) is None:
        return
    if _unsendable(params):
        for name, value in msgspec.structs.asdict(params).items():
            if why := _unsendable(value):
                yield name.lstrip("_"), why
    try:
        sent = msgspec.msgpack.encode(params)
    except TypeError:  # it holds something that only vLLM's own encoder knows
        return
    try:
        msgspec.msgpack.decode(sent, type=type(params))
    except Exception as error:
        if isinstance(error, msgspec.ValidationError) or hasattr(error, "parameter"):
            yield (
                getattr(error, "parameter", None) or "sampling_params",
                f"is refused by the engine: {str(error.args[0]).rstrip('.'):.200}",
            )


def _unsendable(value: object) -> str | None:
    try:
        msgspec.msgpack.encode(value)
    except OverflowError:
        return "holds an integer of more than 64 bits"
    except UnicodeEncodeError:
        return "holds half of a surrogate pair, which is not valid Unicode"
    except TypeError:
        pass
    return None
