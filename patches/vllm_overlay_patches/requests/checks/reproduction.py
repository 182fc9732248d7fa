"""Offers admission what the engine cannot take, and sends on whatever it lets through."""

import importlib.metadata
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import AutoTokenizer
from vllm import envs
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.tokenizers.hf import get_cached_tokenizer
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.request import Request
from vllm.v1.serial_utils import MsgpackEncoder

from vllm_overlay import Cases, ClearerError, Fault, describe
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.engine import PROMPT, ScriptedEngine, admit
from vllm_overlay_patches.fakes.model import CONTEXT_LENGTH, STOP, VOCABULARY_SIZE, encode, model_folder

_LOGITS = torch.ones(VOCABULARY_SIZE)
_XGRAMMAR = tuple(map(int, re.findall(r"\d+", importlib.metadata.version("xgrammar"))[:3]))


def _admitted(prompt: Sequence[int] = PROMPT, **options: Any) -> Any:
    vars(envs)["VLLM_ENABLE_V1_MULTIPROCESSING"] = True  # as in a server
    return admit(ScriptedEngine(backend="auto").processor, SamplingParams(**options), prompt)


def _is_refused(then: Callable[[Any], object], prompt: Sequence[int] = PROMPT, **options: Any) -> None:
    """`then` does with an admitted request what the engine would."""
    try:
        then(_admitted(prompt, **options))
    except (IndexError, KeyError, OverflowError, UnicodeError) as error:
        raise Fault(describe(error)) from error
    except Exception as error:
        if not _is_a_refusal(error):
            raise
        if then is _send:  # stock only answers 500, and harms no other request
            raise ClearerError(describe(error)) from error


def _an_ordinary_request() -> None:
    request = _admitted(min_tokens=1, stop_token_ids=[9], repetition_penalty=1.1, bad_words=["a"])
    for step in (_embed, _ban_stops, _penalise, _fill_the_context, _send):
        step(request)


def _is_a_refusal(error: Exception) -> bool:
    return isinstance(error, ValueError) or hasattr(error, "parameter")


def _embed(request: Any) -> None:
    torch.embedding(_LOGITS[:, None], torch.tensor(request.prompt_token_ids))


def _ban_stops(request: Any) -> None:
    _LOGITS.index_fill(0, torch.tensor(sorted(request.sampling_params.all_stop_token_ids)), -math.inf)


def _penalise(request: Any) -> None:
    if not (_LOGITS / request.sampling_params.repetition_penalty).isfinite().all():
        raise Fault("the logits overflow, so no token can be sampled")


def _fill_the_context(admitted: Any) -> None:
    request = Request.from_engine_core_request(admitted, None)
    request.append_output_token_ids([PROMPT[0]] * (CONTEXT_LENGTH - len(PROMPT)))
    if not check_stop(request, CONTEXT_LENGTH):
        raise Fault("its context is full, yet it never ends, and keeps its blocks")


def _send(request: Any) -> None:
    MsgpackEncoder().encode(request)


def _a_null_character() -> None:
    """One that starts with it would segfault, and so could not be told from any other crash."""
    params = SamplingParams(structured_outputs=StructuredOutputsParams(regex="a\0b"))
    engine = ScriptedEngine()
    try:
        admit(engine.processor, params.clone())
    except Exception as error:
        if _is_a_refusal(error):
            return
        raise
    if engine.compile_grammar(params).accept_tokens("request", [*encode("a"), STOP]):
        raise Fault("xgrammar cut the pattern short, so it takes an answer that does not match")


def _with_a_narrower_model(prompt: Sequence[int], **options: Any) -> None:
    """As with most models that have added tokens, the tokenizer knows ids that have no logit."""
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "1"  # whose kernels write there, where V1 mostly raises
    processor = ScriptedEngine().processor
    kind = type(processor.model_config)
    kind.get_vocab_size, kind.is_multimodal_model = lambda _: _NARROW, True
    _is_not_admitted(processor, prompt, "the sampler would write past its row", **options)


def _one_past_the_tokenizer() -> None:
    """A tokenizer with no added token, for a model with no padding."""
    processor = ScriptedEngine().processor
    size = -(-VOCABULARY_SIZE // 64) * 64
    kind = type(processor.model_config)
    kind.get_vocab_size, kind.is_multimodal_model = lambda _: size, True
    plain = AutoTokenizer.from_pretrained(model_folder())
    type(plain).vocab_size = size
    type(processor.tokenizer).max_token_id = get_cached_tokenizer(plain).max_token_id
    _is_not_admitted(processor, [size], "the worker would index its embedding past the end")


def _with_no_tokenizer() -> None:
    processor = ScriptedEngine().processor
    for owner in (processor, getattr(processor, "renderer", processor)):
        type(owner).tokenizer = property(lambda _: None)
    _is_not_admitted(processor, [2 * VOCABULARY_SIZE], "the worker would index its embedding past the end")


def _too_long_for_a_decoder() -> None:
    processor = ScriptedEngine().processor
    processor.skip_prompt_length_check = True  # as for Whisper
    _is_not_admitted(processor, PROMPT[:1] * (CONTEXT_LENGTH + 1), "it would not fit the worker's rows")


def _is_not_admitted(processor: Any, prompt: Sequence[int], harm: str, **options: Any) -> None:
    try:
        admit(processor, SamplingParams(**options), prompt)
    except Exception as error:
        if not _is_a_refusal(error):
            raise
    else:
        raise Fault(f"the request is admitted, and {harm}")


_NARROW, _UNKNOWN = 256, VOCABULARY_SIZE - 1
_OUTSIDE = {"min_tokens": 1, "stop_token_ids": [VOCABULARY_SIZE]}
_ENDLESS = {"min_tokens": CONTEXT_LENGTH, "max_tokens": CONTEXT_LENGTH}
_MALFORMED = {"structured_outputs": StructuredOutputsParams(structural_tag="{}")}

CASES = Cases(SCRIPTED_MODEL, _an_ordinary_request)
CASES.add("a negative token id", _is_refused, _embed, [-1], fails_on="-0.27")
CASES.add("min_tokens with a stop id of no token", _is_refused, _ban_stops, **_OUTSIDE, fails_on="-0.28")
CASES.add("a tiny repetition_penalty", _is_refused, _penalise, repetition_penalty=1e-50)
CASES.add("min_tokens beyond the context", _is_refused, _fill_the_context, **_ENDLESS, fails_on="-0.28")
CASES.add("a blank bad word", _is_refused, _send, bad_words=[" "], fails_on="-0.28")
CASES.add("an integer of 70 bits", _is_refused, _send, extra_args={"a": 2**70}, fails_on="-0.29")
CASES.add("half a surrogate pair", _is_refused, _send, stop=["\ud800"])
CASES.add("a malformed structural tag", _is_refused, _send, **_MALFORMED, fails_on="-0.27")
CASES.add("a pattern with a null character", _a_null_character, fails_on="-" if _XGRAMMAR < (0, 2, 6) else "")
CASES.add(
    "a temperature that is no number",
    lambda: _is_not_admitted(
        ScriptedEngine().processor, PROMPT, "its logits would be NaN", temperature=math.nan
    ),
    fails_on="-0.23",
)
CASES.add(
    "an allowed id with no logit",
    _with_a_narrower_model,
    PROMPT,
    allowed_token_ids=[_UNKNOWN],
    fails_on="-0.28",
)
CASES.add("a bad word with no logit", _with_a_narrower_model, PROMPT, bad_words=["</think>"])
CASES.add("a penalty counts an id with no logit", _with_a_narrower_model, [_UNKNOWN], presence_penalty=1.0)
CASES.add("an id one past the tokenizer's", _one_past_the_tokenizer, fails_on="-0.31")
CASES.add("a large id, with no tokenizer", _with_no_tokenizer, fails_on="-0.32")
CASES.add("a decoder's prompt is too long", _too_long_for_a_decoder, fails_on="0.18-0.28")
