"""Sends prompts with shared prefixes through the real scheduler, and checks the state that a hit finds."""

from collections.abc import Callable
from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler

from vllm_overlay import Cases, Fault, NotTried
from vllm_overlay_patches.fakes import TOKEN_COUNTS, require
from vllm_overlay_patches.fakes.kv_engine import Engine, Extra, takes_argument
from vllm_overlay_patches.fakes.kv_models import qwen
from vllm_overlay_patches.fakes.kv_traffic import Traffic

# Later releases keep few of the states unless asked.
_KEEP_EVERY_STATE: dict[str, Any] = dict.fromkeys(filter(takes_argument, ["prefix_cache_retention_interval"]))


def mixed_blocks(step: int = 2560) -> Engine:
    """An fp8 cache with bf16 sliding windows, whose blocks are shorter than the Mamba layers'."""
    return Engine(
        qwen(8, 4, 48),
        [Extra(2, 8, window=2048)],
        kv_cache_dtype="fp8",
        kv_cache_dtype_skip_layers=["sliding_window"],
        max_num_batched_tokens=step,
        **_KEEP_EVERY_STATE,
    )


def _require_cached_states() -> None:
    require(hasattr(Scheduler, "_mamba_block_aligned_split"), "prefix cache for Mamba layers")


def _traffic(start: Callable[[], Engine]) -> Traffic:
    try:
        return Traffic(start())
    except AssertionError as error:
        raise NotTried("stock refuses to start such a model, which is kv-page-size's case") from error


def _a_plain_hybrid() -> None:
    _judge(Traffic(Engine(qwen(4, 4, 48), **_KEEP_EVERY_STATE)).run(documents=1))


def _judge(traffic: Traffic) -> None:
    if not traffic.hits:
        raise RuntimeError("no prompt hit the prefix cache")
    if wrong := traffic.wrong_hits:
        raise Fault(
            f"{len(wrong)} of {len(traffic.hits)} hits are wrong: "
            f"one resumes at token {wrong[0][0]} from the state after token {wrong[0][1]}"
        )


def _blocks_of_two_sizes() -> None:
    require(takes_argument("kv_cache_dtype_skip_layers"), "--kv-cache-dtype-skip-layers")
    _judge(_traffic(mixed_blocks).run(documents=6))


def _a_prompt_cut_inside_a_block() -> None:
    """With a drafter, a prompt's last two blocks are cut wherever the step's budget ends."""
    _require_cached_states()
    model = qwen(8, 4, 48) | {"num_nextn_predict_layers": 1}
    engine = Engine(model, [Extra(1, 4, 256)], drafts=2, max_num_batched_tokens=2048, **_KEEP_EVERY_STATE)
    traffic = Traffic(engine)
    traffic.serve([[1] * 1500, [2] * 1500])
    traffic.serve([[2] * 2600])
    traffic.serve([[2] * 1700 + [3] * 100])
    _judge(traffic.run(documents=1))


def _two_kinds_of_full_attention() -> None:
    _require_cached_states()
    traffic = _traffic(lambda: Engine(qwen(4, 4, 48), [Extra(1, 4)], **_KEEP_EVERY_STATE))
    if overlong := traffic.run(documents=2).overlong_hits:
        raise Fault(f"a request writes from token {overlong[0][0]}, in blocks shared up to {overlong[0][1]}")


CASES = Cases(TOKEN_COUNTS, _a_plain_hybrid)
CASES.add("two kinds of full attention", _two_kinds_of_full_attention, fails_on="0.18-0.28")
CASES.add("blocks of two sizes", _blocks_of_two_sizes, fails_on="0.19, 0.28-0.34")
CASES.add("a prompt cut inside a block", _a_prompt_cut_inside_a_block, fails_on="0.18-0.26")
