"""How many tokens a hybrid's KV cache holds, and what share of prompt tokens hit its prefix cache.

vLLM's real planner and scheduler run over a fake CUDA device. Nothing is timed.
"""

import importlib
import math
import os
import random
import tempfile

from benchmarks.paired import in_fork
from tests.support import QUIET_AND_LOCAL, RELEASE
from tests.support.kv_plans import fake, qwen, start
from vllm_overlay.versions import among
from vllm_overlay_patches.compat import kv

SYSTEM_PROMPTS = (500, 2000, 8000)
CHATS = TURNS = 8
MODEL = qwen(40, 2, 32)
WITH_A_HEAD = MODEL | {"num_nextn_predict_layers": 1}  # vLLM schedules for MTP as for EAGLE
SETUPS = {
    "no drafter": {"model": MODEL},
    "its own MTP head": {"model": WITH_A_HEAD, "extra": [(1, 2, 256)], "drafts": 3},
    **{
        f"{name}, {heads} KV heads": {"model": model, "extra": [(1, heads)], "drafts": 3}
        for name, model in (("EAGLE", WITH_A_HEAD), ("a draft model", MODEL))
        for heads in (8, 3)
    },
}


def quantised(cache_type, *skipped):
    return {"kv_cache_dtype": cache_type, "kv_cache_dtype_skip_layers": list(skipped)}


WITH_A_DRAFTER = {"model": MODEL, "extra": [(1, 8)], "drafts": 3}
QUANTISED = {
    "35B-A3B with a drafter, int8": WITH_A_DRAFTER | quantised("int8_per_token_head"),
    **{
        f"27B, {each} but for two layers": {"model": qwen(64, 4, 48), **quantised(each, "3", "63")}
        for each in ("turboquant_k8v4", "int8_per_token_head", "fp8")
    },
}


def tokens_held(setting, arguments):
    try:
        return f"{start(setting, **arguments).tokens():,}"
    except (AssertionError, NotImplementedError):
        return "raises"


def chat(traffic, system):
    """Returns the share of prompt tokens that hit. Chats share a system prompt, four at a time."""
    rng = random.Random(0)
    histories, sent = [[1] * system for _ in range(CHATS)], 0
    for _ in range(TURNS):
        for first in range(0, CHATS, 4):
            talking, reply = histories[first : first + 4], rng.randrange(50, 400)
            for history in talking:
                history += rng.choices(range(2, 4000), k=rng.randrange(20, 400))
                sent += len(history)
            traffic.serve([list(history) for history in talking], reply)
            for history in talking:
                history += [0] * reply
    return sum(resumed_at for resumed_at, _ in traffic.hits) / sent


def hit_rates(setting, arguments):
    try:
        engine = start(setting, **arguments)
    except (AssertionError, NotImplementedError):
        return "raises"
    rates = (chat(fake("kv_traffic").Traffic(engine), each) for each in SYSTEM_PROMPTS)
    apart = math.lcm(*(spec.block_size for spec in kv.all_specs_in(*engine.cache.kv_cache_groups)))
    return f"{', '.join(f'{rate:.0%}' for rate in rates)} (every {apart} tokens; holds {engine.tokens():,})"


def main():
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch
        importlib.import_module("vllm_overlay_patches.fakes").prepare_kv_planning()
        models = {"35B-A3B with a drafter": WITH_A_DRAFTER} | (QUANTISED if among(RELEASE, "0.35-") else {})
        for label, arguments in models.items():
            settings = ("stock", "default", "capacity")
            print(f"{label}:", *(f"{each} {in_fork(tokens_held, each, arguments)};" for each in settings))
        print(f"With system prompts of {SYSTEM_PROMPTS} tokens:")
        for label, arguments in SETUPS.items():
            results = (f"{each} {in_fork(hit_rates, each, arguments)}" for each in ("stock", "default"))
            print(f"{label}: {'; '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
