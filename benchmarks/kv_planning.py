"""What the KV cache patches add to planning a 100-layer model, and how many tokens their plans hold.

vLLM is imported once, over a pretend CUDA device. Each measurement runs in a fork of that process.
"""

import argparse
import gc
import importlib
import os
import tempfile
import time
from functools import partial

from benchmarks.paired import compare, in_fork
from tests.support import QUIET_AND_LOCAL, RELEASE
from tests.support.kv_plans import fake, qwen, start

EAGLE = {"extra": [(1, 8)], "drafts": 3}


def quantised(cache_type, *skipped):
    return {"kv_cache_dtype": cache_type, "kv_cache_dtype_skip_layers": list(skipped)}


def seconds_to_plan(setting, arguments):
    """From asking the workers for their layers, until they have the plan or vLLM has refused."""
    core = importlib.import_module("vllm.v1.engine.core").EngineCore
    plan, took = core._initialize_kv_caches, []

    def timed(*args):
        gc.collect()  # touches every object, so that copy-on-write is not what gets timed
        began = time.perf_counter()
        try:
            return plan(*args)
        finally:
            took.append(time.perf_counter() - began)

    core._initialize_kv_caches = timed
    held(setting, arguments)
    return took[0]


def held(setting, arguments):
    try:
        engine = start(setting, **arguments)
    except (AssertionError, NotImplementedError):
        return "raises"
    return f"{engine.tokens():,} tokens in {len(engine.cache.kv_cache_groups)} groups"


def measure(setting, arguments, overlay):
    return in_fork(seconds_to_plan, setting if overlay else "stock", arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=15)
    pairs = parser.parse_args().pairs
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch
        importlib.import_module("vllm_overlay_patches.fakes").prepare_kv_planning()
        deep = {"model": qwen(100, 2, 32)}
        timed = {"plain": ("default", deep), "with a drafter": ("default", deep | EAGLE)}
        counted = {"35B-A3B with a drafter": {"model": qwen(40, 2, 32), **EAGLE}}
        if RELEASE >= "0.35":
            timed["kv-capacity"] = ("capacity", deep | EAGLE | quantised("int8_per_token_head", "3"))
            counted |= {
                "the same, int8": {"model": qwen(40, 2, 32), **EAGLE, **quantised("int8_per_token_head")},
                **{
                    f"27B, {each} but for two layers": {
                        "model": qwen(64, 4, 48),
                        **quantised(each, "3", "63"),
                    }
                    for each in ("turboquant_k8v4", "int8_per_token_head", "fp8")
                },
            }
        for label, case in timed.items():
            compare(f"100 layers, {label}", partial(measure, *case), pairs)
        fake("cuda").set_capability(9, 0)
        counted["Kimi-Linear with a drafter"] = {"model": fake("kv_models").kimi_linear(), **EAGLE}
        for label, arguments in counted.items():
            results = (
                f"{each} {in_fork(held, each, arguments)}" for each in ("stock", "default", "capacity")
            )
            print(f"{label}: {'; '.join(results)}")


if __name__ == "__main__":
    main()
