"""Fills a small KV cache with requests that wait, or asks for more than all of it."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import HYBRID, WINDOWED, Arrival, Load, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_REMOTE = Setup(spare_blocks=2, connector="fail")
_LOADER = Arrival("loader", (Text(100),), priority=2, load=Load(96, steps=3))
_OTHER, _BEHIND = (Text(110, topic=1),), Arrival("behind", (Text(20, topic=2),))

CASES = Cases(
    SIMULATION, partial(check, Setup(connector="fail"), Arrival("first", _OTHER, load=Load(32)), _LOADER)
)
CASES.add(
    "a small load is ahead of a large one",
    check,
    _REMOTE,
    Arrival("first", _OTHER, load=Load(32)),
    _LOADER,
    fails_on="0.19-0.22",
)
CASES.add(
    "a slow lookup is ahead of a load",
    check,
    _REMOTE,
    Arrival("first", _OTHER, load=Load(0, lookups=2)),
    _LOADER,
    fails_on="0.19-0.30",
)
CASES.add(
    "a higher priority arrives during a load",
    check,
    Setup(spare_blocks=2, connector="fail", priorities=True),
    _LOADER,
    1,
    Arrival("urgent", _OTHER),
    fails_on="0.19-0.30",
)
CASES.add(
    "a prompt needs the null block",
    check,
    Setup(spare_blocks=0),
    Arrival("long", (Text(125),)),
    _BEHIND,
    fails_on="0.19-0.28",
)
CASES.add(
    "an answer outgrows the cache",
    check,
    Setup(spare_blocks=0, reserves_prompts=False, budget=32),
    Arrival("long", _OTHER, max_tokens=15),
    fails_on="0.19-0.28",
)
CASES.add(
    "a prompt fits only as a window moves",
    check,
    Setup(WINDOWED, spare_blocks=2, budget=16),
    Arrival("long", (Text(125),)),
    _BEHIND,
    fails_on="0.19",
)
CASES.add(
    "a hybrid's prompt fits only with no step in flight",
    check,
    Setup(HYBRID, spare_blocks=1, budget=40, async_scheduling=True, drafts=3, reads_ahead=True),
    Arrival("long", (Text(124),)),
    fails_on="0.26-0.28",
)
CASES.add(
    "two loads leave no room for draft slots",
    check,
    Setup(spare_blocks=4, priorities=True, drafts=3, reads_ahead=True, connector="fail"),
    Arrival("first", (Text(111),), load=Load(32, lookups=2, steps=2)),
    Arrival("second", (Text(127, topic=1),), load=Load(80, steps=6)),
)
CASES.add(
    "loaded requests keep preempting themselves",
    check,
    Setup(
        spare_blocks=0,
        budget=16,
        priorities=True,
        async_scheduling=True,
        drafts=1,
        reads_ahead=True,
        connector="fail",
    ),
    Arrival("first", (Text(112),), load=Load(96, steps=2)),
    Arrival("second", (Text(81, topic=1),), priority=1, load=Load(65, steps=6)),
    9,
    Arrival("third", (Text(47),), max_tokens=5),
    fails_on="0.19-0.28",
)
CASES.add(
    "a load fills the cache, and leaves no block for drafts",
    check,
    Setup(spare_blocks=0, drafts=2, connector="fail"),
    Arrival("long", (Text(127),), load=Load(127, is_exact=True)),
    fails_on="0.19-0.28, 0.31-",
)
CASES.add(
    "blocks are still set aside for a load that has failed",
    check,
    Setup(spare_blocks=2, adapters=1, connector="recompute"),
    Arrival("slow", (Text(120, topic=1),), max_tokens=1, load=Load(112, lookups=8)),
    Arrival("failing", (Text(60),), adapter=2, load=Load(32, bad_block=0)),
    Arrival("running", (Text(9),), max_tokens=12, adapter=1),
    fails_on="0.23-0.30",
)
