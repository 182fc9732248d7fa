"""For tests that look at a simulated engine part of the way through a history."""


def run(setup, *events):
    from vllm_overlay_patches.fakes.simulation.playing import Run

    played = Run(setup)
    for event in events:
        played.take(event)
    return played
