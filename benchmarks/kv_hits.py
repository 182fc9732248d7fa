"""The share of prompt tokens that hit the prefix cache, in chats with a shared system prompt.

vLLM's real planner and scheduler run over a pretend CUDA device. Nothing is timed.
"""

import importlib
import math
import os
import tempfile

from benchmarks.paired import in_fork
from tests.support import QUIET_AND_LOCAL
from tests.support.kv_plans import fake, qwen, start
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


def hit_rates(setting, arguments):
    try:
        engine = start(setting, **arguments)
    except (AssertionError, NotImplementedError):
        return "raises"
    rates = (fake("kv_traffic").Traffic(engine).chat(CHATS, TURNS, each) for each in SYSTEM_PROMPTS)
    apart = math.lcm(*(spec.block_size for spec in kv.all_specs_in(*engine.cache.kv_cache_groups)))
    return f"{', '.join(f'{rate:.0%}' for rate in rates)} (every {apart} tokens; holds {engine.tokens():,})"


def main():
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch
        importlib.import_module("vllm_overlay_patches.fakes").prepare_kv_planning()
        print(f"With system prompts of {SYSTEM_PROMPTS} tokens:")
        for label, arguments in SETUPS.items():
            results = (f"{each} {in_fork(hit_rates, each, arguments)}" for each in ("stock", "default"))
            print(f"{label}: {'; '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
