"""A seed's history: few features at a time, as in swarm testing, and too little of everything."""

import random
from dataclasses import replace

from vllm_overlay_patches.fakes.simulation.history import (
    BLOCK,
    CHUNKED,
    CONTEXT,
    FULL,
    HYBRID,
    OFFLOADING,
    RECURRENT,
    SECOND,
    SLIDING,
    WINDOWED,
    Abort,
    Arrival,
    Image,
    Load,
    Pause,
    Reset,
    Setup,
    Text,
)

FEATURES = ("images", "aborts", "resets", "pauses", "sessions", "failures", "sends", "no hits")
RARE_LAYERS = [
    (SLIDING,),
    (RECURRENT,),
    (FULL, CHUNKED),
    (FULL, SECOND, SLIDING),
    (FULL, SECOND, RECURRENT),
    (FULL, SLIDING, RECURRENT),
]
OFFLOADING_OPTIONS = [
    ("block_size", 2 * BLOCK),
    ("eviction_policy", "arc"),
    ("offload_prompt_only", False),
    ("store_threshold", 2),
]
IMAGES = [Image(length, name) for name, length in zip("abcdef", (5, 12, 16, 23, 30, 32), strict=True)]


class Dice(random.Random):
    def chance(self, share):
        return self.random() < share

    def near_an_edge(self, most):
        """Up to `most`, and often at it or at a block's end."""
        edge = self.choice([most, most, *range(BLOCK, most, BLOCK)]) + self.randint(-2, 1)
        return max(1, min(most, edge if self.chance(0.5) else self.randint(1, most)))


def history(seed, hybrids_take_connectors=True):
    dice = Dice(seed)
    setup = _setup(dice)
    if setup.layers != (FULL,) and setup.connector:
        is_known = hybrids_take_connectors or (
            RECURRENT not in setup.layers and setup.connector != OFFLOADING
        )
        is_known &= CHUNKED not in setup.layers or setup.connector != OFFLOADING  # vLLM does not start
        setup = setup if is_known and setup.caching else replace(setup, connector="")
    uses = {name for name in FEATURES if dice.chance(0.3)}
    events, arrivals = [], []
    for index in range(dice.randint(1, 8)):
        sessions = [each for each in arrivals if each.is_turn]
        if sessions and dice.chance(0.6):
            prompt = _prompt(dice, setup, uses, dice.choice((8, 24, 48)))
            events.append(replace(dice.choice(sessions), prompt=prompt, load=None))
        else:
            arrivals.append(_arrival(dice, setup, uses, f"r{index}"))
            events.append(arrivals[-1])
        while dice.chance(0.6):
            events.append(dice.choice((1, 1, 2, 3, 5, 9)))
            if "aborts" in uses and dice.chance(0.2):
                events.append(Abort(dice.choice(arrivals).name))
            if "resets" in uses and dice.chance(0.25):
                events.append(Reset(connector=setup.connector == OFFLOADING and dice.chance(0.3)))
            if "pauses" in uses and dice.chance(0.25):
                events.append(Pause(dice.choice(("wait", "wait", "keep", "keep", "abort"))))
    return setup, events


def _setup(dice):
    layers = dice.choice(RARE_LAYERS if dice.chance(0.25) else [(FULL,), (FULL,), HYBRID, WINDOWED])
    pooling = dice.chance(0.05)
    stages = dice.choice((2, 3)) if dice.chance(0.15) else 1
    drafts = dice.randint(1, 3) if stages == 1 and not pooling and dice.chance(0.4) else 0
    whole_images = RECURRENT not in layers and dice.chance(0.15)
    setup = Setup(
        layers=layers,
        spare_blocks=dice.choice((0, 1, 2, 4, 8, 16, 60)),
        budget=dice.choice((40, 64, 128) if whole_images else (12, 16, 24, 40, 64, 128)),
        longest_chunk=dice.choice((16, 20, 32)) if not whole_images and dice.chance(0.15) else 0,
        max_num_seqs=dice.choice((2, 4, 8)),
        caching=dice.chance(0.8),
        reserves_prompts=dice.chance(0.8),
        priorities=dice.chance(0.3),
        async_scheduling=not pooling and dice.chance(0.5),
        stages=stages,
        drafts=drafts,
        reads_ahead=bool(drafts) and CHUNKED not in layers and dice.chance(0.7),
        v2_runner=dice.chance(0.5),
        pooling=pooling,
        encoder_room=dice.choice((32, 40, 64)),
        whole_images=whole_images,
        adapters=dice.choice((1, 2)) if dice.chance(0.15) else 0,
        connector=dice.choice(("fail", "recompute", OFFLOADING)) if not pooling and dice.chance(0.35) else "",
    )
    if dice.chance(0.25) and (SECOND in layers or layers in (WINDOWED, HYBRID)):
        long = SECOND if SECOND in layers else FULL if layers == HYBRID else dice.choice(layers)
        setup = replace(setup, long_blocks=long, fine_hits=layers == HYBRID and dice.chance(0.5))
        setup = replace(setup, longest_chunk=setup.longest_chunk * 2)  # or a hybrid does not start
    if setup.connector == OFFLOADING:
        chosen = (each for each in OFFLOADING_OPTIONS if dice.chance(0.25))
        setup = replace(
            setup,
            offloading=tuple(each for each in chosen if not (setup.long_blocks and "block_size" in each)),
        )
    if RECURRENT not in layers and dice.chance(0.05):
        return replace(setup, splits_prompts=False, budget=CONTEXT, longest_chunk=0, encoder_room=CONTEXT)
    return setup


def _arrival(dice, setup, uses, name):
    is_turn = "sessions" in uses and not setup.pooling and dice.chance(0.5)
    is_remote = setup.connector in ("fail", "recompute")
    load = Load(
        dice.near_an_edge(CONTEXT),
        lookups=dice.choice((1, 1, 2, 4)),
        steps=dice.choice((None, 1, 2, 6)),
        bad_block=dice.randrange(8) if "failures" in uses and dice.chance(0.5) else None,
        is_exact=dice.chance(0.2),
    )
    return Arrival(
        name,
        _prompt(dice, setup, uses, 48 if is_turn else CONTEXT - (not setup.pooling)),
        max_tokens=dice.choice((1, 2, 5, 12, 30)),
        stops=dice.chance(0.5),
        priority=dice.randrange(3) * setup.priorities,
        adapter=dice.randrange(4) if setup.adapters else 0,
        is_turn=is_turn,
        load=load if is_remote and dice.chance(0.7) else None,
        wants_no_hit="no hits" in uses and dice.chance(0.3),
        sent_in=dice.choice((0, 1, 4, 20)) if "sends" in uses and is_remote and not is_turn else 0,
    )


def _prompt(dice, setup, uses, most):
    left, parts = dice.near_an_edge(most), []
    while left:
        image = dice.choice(IMAGES)
        if "images" in uses and image.length < left and dice.chance(0.6):  # text always comes last
            parts.append(image._replace(length=image.length - 1) if dice.chance(0.01) else image)
        else:
            length = dice.choice((1, 2, 7, 20, left)) if "images" in uses else dice.choice((32, 64, left))
            parts.append(Text(min(left, length), dice.randrange(2)))
        left -= parts[-1].length
    return tuple(parts)
