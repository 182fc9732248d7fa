"""Plays seeds on one side, and shrinks a history that fails."""

import dataclasses
import logging
import re

from tests.simulation.histories import history
from tests.support.catalogue import is_needed
from vllm_overlay import Fault
from vllm_overlay_patches.compat.queues import hybrids_take_loads
from vllm_overlay_patches.fakes.simulation.history import (
    RECURRENT,
    SECOND,
    SLIDING,
    Arrival,
    Image,
    Reset,
    Setup,
)


def history_here(seed):
    return history(seed, hybrids_take_loads())


def outcome(setup, events):
    """A digest of the steps, or else the fault."""
    from vllm_overlay_patches.fakes.simulation.playing import play

    logging.disable(logging.ERROR)
    try:
        return play(setup, *events)
    except Fault as fault:
        return str(fault)


def is_repaired_in_doubt(setup, events):
    """Whether it has a feature with which stock is right only at times, and no patch can know beforehand."""
    arrivals = [each for each in events if isinstance(each, Arrival)]
    images = {part for each in arrivals for part in each.prompt if isinstance(part, Image)}
    leaves_the_grid = setup.reads_ahead or any(
        each.is_turn or (each.load and each.load.is_exact) for each in arrivals
    )
    overlaps = setup.async_scheduling or setup.stages > 1
    return bool(
        (RECURRENT in setup.layers and leaves_the_grid)
        or (RECURRENT in setup.layers and setup.spare_blocks < 2 and overlaps)
        or (setup.drafts and any(each.is_turn for each in arrivals))
        or (setup.stages > 1 and (setup.async_scheduling or not setup.reserves_prompts))
        or (
            setup.async_scheduling and setup.drafts and SLIDING in setup.layers and is_needed("window-drafts")
        )
        or (Reset in map(type, events) and (setup.stages > 1 or (setup.async_scheduling and setup.drafts)))
        or (SECOND in setup.layers and setup.caching and is_needed("kv-prefix-state"))
        or (overlaps and any(each.sent_in for each in arrivals) and is_needed("preempted-output"))
        or (setup.fine_hits and (overlaps or setup.connector) and is_needed("partial-hits"))
        or ({SLIDING, RECURRENT} < set(setup.layers) and setup.connector and is_needed("uneven-hits"))
        or (
            setup.connector
            and any(each.wants_no_hit for each in arrivals)
            and is_needed("connector-logprobs")
        )
        or (setup.fine_hits and setup.priorities)
        or (setup.whole_images and images)
        or len(images) > len({each.name for each in images})
        or any(each.load and each.load.steps is None and each.load.bad_block is not None for each in arrivals)
    )


def kind_of(fault):
    return re.match(r"the engine dies: \w+ in \w+|[^:]*", fault)[0]


def shrunk(setup, events, still_fails):
    while smaller := next((each for each in _smaller(setup, events) if still_fails(*each)), None):
        setup, events = smaller
    return setup, events


def _smaller(setup, events):
    for index in range(len(events)):
        yield setup, events[:index] + events[index + 1 :]
    for plainer in _plainer(setup, Setup()):
        starts = not (plainer.long_blocks or plainer.fine_hits) or (
            plainer.long_blocks and len(plainer.layers) > 1
        )
        if starts and (plainer.adapters or not any(getattr(each, "adapter", 0) for each in events)):
            yield plainer, events
    for index, event in enumerate(events):
        if isinstance(event, Arrival):
            plain = Arrival(event.name, event.prompt, is_turn=event.is_turn)
            for plainer in _plainer(event, plain, ("load",) if event.is_turn else None):
                yield setup, [*events[:index], plainer, *events[index + 1 :]]


def _plainer(value, plain, names=None):
    for name in names or vars(plain):
        if getattr(value, name) != getattr(plain, name):
            yield dataclasses.replace(value, **{name: getattr(plain, name)})


def shown(value):
    """As source, without its defaults."""
    if not dataclasses.is_dataclass(value):
        return repr(value)
    given = (each for each in dataclasses.fields(value) if getattr(value, each.name) != each.default)
    fields = ", ".join(f"{each.name}={shown(getattr(value, each.name))}" for each in given)
    return f"{type(value).__name__}({fields})"
