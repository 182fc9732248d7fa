"""Has a remote cache fail to load one block."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import (
    RECURRENT,
    SLIDING,
    WINDOWED,
    Abort,
    Arrival,
    Image,
    Load,
    Setup,
    Text,
)
from vllm_overlay_patches.fakes.simulation.playing import check, check_hybrid_load

_BESIDE = Arrival("beside", (Text(20, topic=1),), max_tokens=10)
_LATE, _AT_ONCE = (
    Arrival("loader", (Text(70),), load=Load(64, steps=steps, bad_block=2)) for steps in (2, None)
)


CASES = Cases(SIMULATION, partial(check, Setup(connector="recompute"), _BESIDE, _LATE))
for name, policy in (("a sliding window", "fail"), ("the same", "recompute")):
    history = Setup(WINDOWED, connector=policy), _BESIDE, _LATE
    CASES.add(f"{name}, and the policy is to {policy}", check, *history, fails_on="0.19-0.29, 0.31-")
CASES.add("the same, within the step", check, Setup(WINDOWED, connector="recompute"), _BESIDE, _AT_ONCE)
CASES.add(
    "a later step has sampled from the block",
    check,
    Setup(async_scheduling=True, connector="recompute"),
    _AT_ONCE,
    fails_on="0.19-0.35",
)
CASES.add(
    "the request is aborted before it recomputes",
    check,
    Setup(connector="recompute"),
    _AT_ONCE,
    1,
    Abort("loader"),
    fails_on="0.19-0.35",
)
CASES.add(
    "the request holds a later image than it is wound back to",
    check,
    Setup(budget=16, encoder_room=40, connector="recompute"),
    Arrival(
        "images",
        (Text(1), Image(32, "a"), *[Image(23, "b")] * 3, Text(10)),
        load=Load(59, steps=None, bad_block=7),
    ),
    fails_on="0.20-0.35",
)
CASES.add("every layer has a window", check, Setup((SLIDING,), connector="recompute"), _LATE)
CASES.add(
    "every layer is recurrent",
    check_hybrid_load,
    Setup((RECURRENT,), connector="recompute"),
    Arrival("loader", (Text(70),), load=Load(64, bad_block=3)),
    fails_on="0.23-",
)
