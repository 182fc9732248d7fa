"""Checks what EngineCore assumes about a request, but some releases do not validate."""

import importlib
import math
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any

import msgspec

from vllm_overlay_patches.compat import front_end
from vllm_overlay_patches.compat.config import Config
from vllm_overlay_patches.compat.front_end import AdmittedRequest, Params, prompt_length
from vllm_overlay_patches.compat.runners import bans_bad_words_by_a_slice, uses_v2
from vllm_overlay_patches.hook_points.admission import Problem

_SENT_BESIDE_PARAMS = ("request_id", "cache_salt", "priority", "trace_headers")
# Logits are scaled by these in float32, and must stay finite.
_LARGEST_FACTOR = 1e35
_LARGEST_FLOAT32 = 3.4e38
_MAKE_NAN = ("structured_outputs", "allowed_token_ids", "bad_words", "min_tokens", "logprob_token_ids")
_READ_AS_OBJECTS = ("kv_transfer_params", "ec_transfer_params")
_EMBEDDING_PADDING = 64


def in_bad_words(params: Params, tokenizer: Any) -> Iterator[Problem]:
    for word in params.bad_words or () if tokenizer is not None else ():
        if unsendable(word) or not (
            word.strip() or tokenizer.encode(word.lstrip(), add_special_tokens=False)
        ):
            yield "bad_words", f"holds {word!a:.40}, which is blank or not valid Unicode; remove it"


def in_values(request: AdmittedRequest, config: Config, tokenizer: Any = None) -> Iterator[Problem]:
    """Each of these values would index outside a tensor, which is fatal on a GPU, or make the logits NaN."""
    size = config.model_config.get_vocab_size()
    yield from _in_prompt(request, config, size, tokenizer)
    if (params := request.sampling_params) is None:
        return
    for name in _READ_AS_OBJECTS:
        value = (getattr(params, "extra_args", None) or {}).get(name)
        if value and not isinstance(value, dict) and _is_read(name, config):
            yield name, f"is {value!a:.40}, and must be an object"
    if params.min_tokens:  # only then are they looked up
        yield from _outside("stop_token_ids", params.all_stop_token_ids, size)
    for name in ("allowed_token_ids", "logprob_token_ids"):
        yield from _outside(name, getattr(params, name, None) or (), size)
    if params.bad_words_token_ids and (_is_v2(config) or not bans_bad_words_by_a_slice()):
        yield from _outside("bad_words", (word[-1] for word in params.bad_words_token_ids if word), size)
    if not 0 <= params.temperature <= _LARGEST_FLOAT32:
        yield "temperature", f"is {params.temperature}, and must be between 0 and {_LARGEST_FLOAT32:.2g}"
    # Greedy sampling copes with infinite logits, unless a mask or a softmax turns them to NaN.
    fragile = params.logprobs is not None or any(getattr(params, name, None) for name in _MAKE_NAN)
    largest = math.inf if params.sampling_type.name == "GREEDY" and not fragile else _LARGEST_FACTOR
    if not 1 / largest <= (penalty := params.repetition_penalty) <= largest:
        yield "repetition_penalty", f"is {penalty}, and must be between {1 / largest:g} and {largest:g}"
    if not all(bias <= largest for bias in (params.logit_bias or {}).values()):
        yield "logit_bias", f"holds a bias that is not a number, or is over {largest:g}"


def _is_read(name: str, config: Config) -> bool:
    """A KV or encoder cache connector reads the value, and in later releases so does the API server."""
    has_connector = getattr(config, name.replace("params", "config"), None) is not None
    return has_connector or front_end.reads_as_an_object(name)


def _in_prompt(request: AdmittedRequest, config: Config, size: int, tokenizer: Any) -> Iterator[Problem]:
    prompt = request.prompt_token_ids
    if not prompt or size <= 0 or (min(prompt) >= 0 and max(prompt) < size):
        return
    looked_up = list(
        getattr(request, "prompt_is_token_ids", None) or [request.prompt_embeds is None] * len(prompt)
    )
    if _has_penalties(request) and (largest := max(prompt)) >= size + _spare_columns(config, size):
        yield (
            "prompt",
            f"holds the token id {largest}, and a penalty counts only the model's ids, 0 to {size - 1}; "
            "remove that token or the penalty",
        )
    for place in (feature.mm_position for feature in request.mm_features or ()):
        looked_up[place.offset : place.offset + place.length] = [False] * place.length
    if unusual := [each for each in compress(prompt, looked_up) if not 0 <= each < size]:
        rows = _embedding_rows(request, config, size, tokenizer)
        yield from _outside("prompt", (each for each in unusual if not 0 <= each < rows), size)


def _has_penalties(request: AdmittedRequest) -> bool:
    params = request.sampling_params
    return bool(
        params and (params.repetition_penalty != 1 or params.presence_penalty or params.frequency_penalty)
    )


def _is_v2(config: Config) -> bool:
    return uses_v2(config, importlib.import_module("vllm.platforms").current_platform)


def _spare_columns(config: Config, size: int) -> int:
    """The V1 runner has one spare column for padding. V2 keeps a bit for each token id, in words of 32."""
    return -size % 32 if _is_v2(config) else 1


def _embedding_rows(request: AdmittedRequest, config: Config, size: int, tokenizer: Any) -> float:
    """A tokenizer may know more tokens than the model. Stock serves those that stay inside the embedding."""
    padded = size + -size % _EMBEDDING_PADDING
    if config.model_config.is_multimodal_model or request.lora_request:  # they may bring rows of their own
        return max(padded, 0 if tokenizer is None else len(tokenizer))
    if _has_penalties(request):
        return size
    return math.inf if config.parallel_config.tensor_parallel_size > 1 else padded


def in_lengths(request: AdmittedRequest, config: Config) -> Iterator[Problem]:
    params, length, most = request.sampling_params, prompt_length(request), config.model_config.max_model_len
    if length + (params is not None) > most:  # some releases do not ask this of an encoder-decoder model
        yield "prompt", f"has {length} tokens, and the model's length is {most}; shorten it"
    if params is not None and params.min_tokens > most - length and front_end.waits_beyond_the_context():
        yield "min_tokens", f"is {params.min_tokens}, and must be at most the {most - length} that still fit"


def _outside(name: str, tokens: Iterable[int], size: int) -> Iterator[Problem]:
    for token in tokens:
        if not 0 <= token < size:
            yield name, f"holds the token id {token}, and the model's ids are 0 to {size - 1}; remove it"


def in_placeholders(prompt: dict[str, Any], config: Config) -> Iterator[Problem]:
    """On /inference/v1/generate, multimodal placeholders come from the client, and not from vLLM."""
    length, is_multimodal = len(prompt.get("prompt_token_ids") or ()), config.model_config.is_multimodal_model
    for modality, places in prompt["mm_placeholders"].items():
        if places and not is_multimodal and modality != "prompt_embeds":
            yield "features", f"holds {modality!a:.40}, and this model takes only text"
        for name in ("mm_hashes", "mm_kwargs"):
            if len(dict(prompt[name].items()).get(modality, ())) < len(places):
                yield "features", f"has more placeholders for {modality!a:.40} than {name}"
        if length and any(each.offset < 0 or not 0 <= each.length <= length - each.offset for each in places):
            yield "features", f"has a placeholder for {modality!a:.40} outside the prompt's {length} tokens"


def in_transport(request: AdmittedRequest) -> Iterator[Problem]:
    """EngineCore is sent MessagePack, and validates the parameters again as it reads them."""
    for name in _SENT_BESIDE_PARAMS:
        if why := unsendable(getattr(request, name, None)):
            yield name, why
    if (params := request.sampling_params) is None:
        return
    try:
        sent = msgspec.msgpack.encode(params)
    except TypeError:  # it holds something that only vLLM's own encoder knows
        return
    except (OverflowError, UnicodeEncodeError):
        fields = msgspec.structs.asdict(params).items()
        yield from ((name.lstrip("_"), why) for name, value in fields if (why := unsendable(value)))
        return
    try:
        msgspec.msgpack.decode(sent, type=type(params))
    except Exception as error:
        if isinstance(error, msgspec.ValidationError) or hasattr(error, "parameter"):
            yield (
                getattr(error, "parameter", None) or "sampling_params",
                f"is refused by the engine: {str(error.args[0]).rstrip('.'):.200}",
            )


def unsendable(value: object) -> str | None:
    try:
        msgspec.msgpack.encode(value)
    except OverflowError:
        return "holds an integer of more than 64 bits; send a smaller one"
    except UnicodeEncodeError:
        return "holds half of a surrogate pair, which is not valid Unicode; remove it"
    except TypeError:
        pass
    return None
