"""Compares the hash of one prompt's first block under an adapter, and under a salt of the same name."""

from functools import partial
from typing import Any

from vllm.config import LoRAConfig
from vllm.lora.request import LoRARequest
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.request import Request

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, engine


def _first_hash(salt: str | None = None, adapter: str | None = None) -> Any:
    config = engine.engine_config()
    config.lora_config = LoRAConfig()
    prompt = {"type": "token", "prompt_token_ids": [5] * 20, **({"cache_salt": salt} if salt else {})}
    admitted = engine.call_with_known(
        engine.input_processor(config).process_inputs,
        *("a", prompt, SamplingParams()),
        supported_tasks=("generate",),
        lora_request=adapter and LoRARequest(adapter, 1, "/nowhere"),
    )
    hasher = kv_cache_utils.get_request_block_hasher(16, sha256)
    return Request.from_engine_core_request(admitted, hasher).block_hashes[0]


def _salted(salt: str) -> None:
    kv_cache_utils.init_none_hash(sha256)
    if _first_hash(salt) != _first_hash(salt):
        raise Fault("two requests with one salt do not share their blocks")
    if _first_hash(salt) == _first_hash(adapter="sql"):
        raise Fault("the base model's block is cached as the adapter's")


CASES = Cases(SCRIPTED_MODEL, partial(_salted, "a tenant"))
CASES.add("the salt is an adapter's name", _salted, "sql")
