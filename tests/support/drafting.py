"""Seeded scripts of drafting, rejecting and continuing."""

import random


def random_script(seed, drafts, steps=10, ragged=True):
    """Requests join at any time, and come in any order, with any number of drafts or none."""
    from vllm_overlay_patches.fakes.drafting import Turn

    draw, started, script = random.Random(seed), set(), []
    for _ in range(steps):
        turns = []
        for request in draw.sample(range(5), draw.randint(1, 5)):
            tokens = 1 + (draw.randint(0, drafts) if ragged else drafts)
            if request not in started:
                turns.append(Turn(request, draw.randint(2, 6)))
            elif draw.random() < 0.2:
                turns.append(Turn(request, 1))
            else:
                turns.append(Turn(request, tokens, kept=draw.randint(1, tokens)))
            started.add(request)
        if all(turn.kept is None or turn.tokens == 1 for turn in turns):
            turns.sort(key=lambda turn: turn.tokens > 1)  # the runner puts decodes first
        script.append(turns)
    return script
