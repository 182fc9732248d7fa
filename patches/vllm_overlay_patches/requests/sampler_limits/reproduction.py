"""Takes requests through vLLM's real admission and into the V2 runner's real request and sampler state."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from vllm import envs
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.parallel_sampling import ParentRequest
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.states import RequestState

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import HOST_MEMORY, engine, require
from vllm_overlay_patches.fakes.device import keep_runner_buffers_on_host
from vllm_overlay_patches.fakes.engine import PROMPT, admit, call_with_known
from vllm_overlay_patches.fakes.model import STOP, VOCABULARY_SIZE

Options = Callable[[int], dict[str, Any]]
_SAMPLER_HAS_TABLES = hasattr(Sampler, "add_request")


def _ids(count: int) -> list[int]:
    return list(range(STOP + 1, STOP + 1 + count))


def _number(limit: str | int) -> int:
    if isinstance(limit, int):
        return limit
    require(_SAMPLER_HAS_TABLES, "sampler with tables of a fixed size")
    home = "bad_words" if "WORD" in limit else "logit_bias"
    table = importlib.import_module(f"vllm.v1.worker.gpu.sample.{home}")
    return int(getattr(table, limit, None) or getattr(envs, f"VLLM_{limit}"))


def _words(count: int) -> list[str]:
    return [f"{number:x}" for number in range(count)]


def _hand_to_runner(config: Any, request: Any) -> None:
    """What the V2 runner does with a new request. In a server, an exception here ends the engine."""
    facts = {
        "vllm_config": config,
        "max_num_reqs": 4,
        "max_model_len": config.model_config.max_model_len,
        "max_num_batched_tokens": config.model_config.max_model_len,
        "num_speculative_steps": 0,
        "model_dtype": torch.float32,
        "cache_draft_logits": False,
        "vocab_size": VOCABULARY_SIZE,
        "device": torch.device("cpu"),
    }
    requests = call_with_known(RequestState, **facts)
    sampler = call_with_known(Sampler, req_states=requests, **facts)
    completions = [(request.request_id, request.sampling_params)]
    if request.sampling_params.n > 1:
        request.external_req_id = request.request_id
        completions = list(map(ParentRequest(request).get_child_info, range(request.sampling_params.n)))
    for name, params in completions:
        new = {"prompt_len": len(PROMPT), "sampling_params": params, "max_tokens": params.max_tokens}
        new |= {"all_token_ids": PROMPT, "prefill_token_ids": PROMPT, "lora_request": None}
        call_with_known(requests.add_request, req_id=name, num_computed_tokens=0, **new)
        if _SAMPLER_HAS_TABLES:
            call_with_known(sampler.add_request, req_idx=requests.req_id_to_index[name], **new)


def _at_the_limit(parameter: str, limit: str | int, options: Options) -> None:
    config, processor = _v2_engine()
    try:
        _hand_to_runner(config, admit(processor, SamplingParams(**options(_number(limit)))))
    except VLLMValidationError as refusal:
        if refusal.parameter == parameter:
            raise Fault(f"a request at the limit is refused: {refusal}") from refusal
        raise


def _v2_engine() -> tuple[Any, Any]:
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "1"  # not the default on older releases
    keep_runner_buffers_on_host()
    config = engine.engine_config()
    return config, engine.input_processor(config)


def _over_the_limit(parameter: str, limit: str | int, options: Options) -> None:
    config, processor = _v2_engine()
    try:
        request = admit(processor, SamplingParams(**options(_number(limit) + 1)))
    except VLLMValidationError as refusal:
        if refusal.parameter == parameter:
            return
        raise
    try:
        _hand_to_runner(config, request)
    except (ValueError, OverflowError) as error:
        if isinstance(error, OverflowError) or str(error).startswith("Too many"):
            raise Fault(f"admitted, then the runner raises {type(error).__name__}: {error}") from error
        raise


def _add(name: str, fails_on: str | None, limit: str | int, options: Options) -> None:
    gdn = name.split()[0], limit, options
    CASES.add(
        f"{name}, V2 runner", _over_the_limit, *gdn, control=partial(_at_the_limit, *gdn), fails_on=fails_on
    )


def _stops(count: int) -> dict[str, Any]:
    return {"stop_token_ids": _ids(count - 1), "min_tokens": 1}  # vLLM adds the model's own


CASES = Cases(HOST_MEMORY)
_add("logit_bias", "0.18-", "MAX_NUM_LOGIT_BIAS_TOKENS", lambda n: {"logit_bias": dict.fromkeys(_ids(n), 1)})
_add("allowed_token_ids", "0.18-", "MAX_NUM_ALLOWED_TOKEN_IDS", lambda n: {"allowed_token_ids": _ids(n)})
_add("stop_token_ids with min_tokens", "0.18-", "MAX_NUM_STOP_TOKEN_IDS", _stops)
_add("bad_words by count", "0.18-0.27", "MAX_NUM_BAD_WORDS", lambda n: {"bad_words": _words(n)})
_add("bad_words by length", "0.18-0.34", "MAX_BAD_WORDS_TOTAL_TOKENS", lambda n: {"bad_words": ["x" * n]})
_add("max_tokens", "0.23-", 2**31 - 1, lambda n: {"max_tokens": n - len(PROMPT)})
_add("seed", None, 2**63 - 1, lambda n: {"seed": n})
_add("seed with n=2", None, 2**63 - 1, lambda n: {"seed": n - 1, "n": 2})
