"""Offers admission what the engine cannot take, and sends on whatever it lets through."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from vllm import envs
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.request import Request
from vllm.v1.serial_utils import MsgpackEncoder

from vllm_overlay import Case, Fault
from vllm_overlay.errors import describe
from vllm_overlay_patches.stand_ins import SCRIPTED_MODEL
from vllm_overlay_patches.stand_ins.engine import PROMPT, ScriptedEngine, admit
from vllm_overlay_patches.stand_ins.model import CONTEXT_LENGTH, STOP, VOCABULARY_SIZE, encode

_LOGITS = torch.ones(VOCABULARY_SIZE)


def _is_refused(then: Callable[[Any], object], prompt: Sequence[int] = PROMPT, **options: Any) -> None:
    """`then` does with an admitted request what the engine would."""
    vars(envs)["VLLM_ENABLE_V1_MULTIPROCESSING"] = True  # as in a server
    processor = ScriptedEngine(backend="auto").processor
    try:
        then(admit(processor, SamplingParams(**options), prompt))
    except (IndexError, KeyError, OverflowError, UnicodeError) as error:
        raise Fault(describe(error)) from error
    except Exception as error:
        if not _is_a_refusal(error):
            raise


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


def _a_malformed_structural_tag() -> None:
    _is_refused(_send, structured_outputs=StructuredOutputsParams(structural_tag="{}"))


def _a_pattern_with_a_null_character() -> None:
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


CASES = [
    Case("a negative token id", partial(_is_refused, _embed, [-1]), SCRIPTED_MODEL),
    Case(
        "min_tokens with a stop id of no token",
        partial(_is_refused, _ban_stops, min_tokens=1, stop_token_ids=[VOCABULARY_SIZE]),
        SCRIPTED_MODEL,
    ),
    Case(
        "a tiny repetition_penalty", partial(_is_refused, _penalise, repetition_penalty=1e-50), SCRIPTED_MODEL
    ),
    Case(
        "min_tokens beyond the context",
        partial(_is_refused, _fill_the_context, min_tokens=CONTEXT_LENGTH, max_tokens=CONTEXT_LENGTH),
        SCRIPTED_MODEL,
    ),
    Case("a blank bad word", partial(_is_refused, _send, bad_words=[" "]), SCRIPTED_MODEL),
    Case("an integer of 70 bits", partial(_is_refused, _send, extra_args={"a": 2**70}), SCRIPTED_MODEL),
    Case("half a surrogate pair", partial(_is_refused, _send, stop=["\ud800"]), SCRIPTED_MODEL),
    Case("a malformed structural tag", _a_malformed_structural_tag, SCRIPTED_MODEL),
    Case("a pattern with a null character", _a_pattern_with_a_null_character, SCRIPTED_MODEL),
]
