"""What the engine assumes of a request, and admission leaves unchecked in some release."""

from collections.abc import Iterator
from typing import Any

import msgspec

Problem = tuple[str, str]
"""A parameter, and what is wrong with it."""

_SENT_BESIDE_PARAMS = ("request_id", "cache_salt", "priority", "trace_headers")


def in_bad_words(params: Any, tokenizer: Any) -> Iterator[Problem]:
    for word in params.bad_words or () if tokenizer is not None else ():
        if _unsendable(word) or not (
            word.strip() or tokenizer.encode(word.lstrip(), add_special_tokens=False)
        ):
            yield "bad_words", f"holds {word!a:.40}, which is blank or not valid Unicode"


def in_values(request: Any, config: Any) -> Iterator[Problem]:
    yield from ()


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
            yield getattr(error, "parameter", None) or "sampling_params", f"is refused by the engine: {error}"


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
