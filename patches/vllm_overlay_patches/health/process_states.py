"""Collects each patch's state in the API server, the engines and the workers."""

from collections.abc import Iterable
from typing import NamedTuple

from vllm_overlay import PatchStatus, State, patch_statuses
from vllm_overlay.state import overall
from vllm_overlay_patches.common import exemptions

FRONT_END, ENGINE, WORKER = "front-end", "engine", "worker"
_LONGEST_REASON = 200


class ProcessState(NamedTuple):
    patch: str
    process: str
    state: str
    reason: str


of_the_others: list[ProcessState] = []
"""The states that the other processes last reported. A crash report includes them."""


def here(process: str, engine: object = None) -> list[ProcessState]:
    exempt = {} if engine is None else exemptions.of(engine)
    process_states = []
    for each in patch_statuses():
        state, reason = (State.OFF, exempt[each.name]) if each.name in exempt else (each.state, each.reason)
        reason = "" if state in (State.APPLIED, State.WAITING) else reason[:_LONGEST_REASON]
        process_states.append(ProcessState(each.name, process, state.value, reason))
    return process_states


def merged(process_states: Iterable[ProcessState]) -> list[PatchStatus]:
    return overall(PatchStatus(each.patch, State(each.state), each.reason) for each in process_states)
