"""The API server gathers the patches' states, logs them once, and keeps them current on /metrics."""

import asyncio
from typing import Any

from vllm_overlay import State, Target, __version__, runtime, warning_instead
from vllm_overlay.versions import vllm_version
from vllm_overlay_patches.health import log, metrics, process_states, questions
from vllm_overlay_patches.health.process_states import ProcessState
from vllm_overlay_patches.health.states import engines
from vllm_overlay_patches.hook_points.processes import OUTPUT_HANDLER

SECONDS_BETWEEN_UPDATES = 60
"""A patch's state can change later, when a request first imports its module."""
_MOST_NAMED = 10
"""More patches than this that are off for one reason are only counted, so that a broken one stands out."""
_FAILED = "the patches' states cannot be published"


def publish_in_servers(target: Target) -> None:
    OUTPUT_HANDLER.after(target, _start_publishing)


def log_in_programs(target: Target) -> None:
    target.after("LLMEngine.__init__", _log_for_a_program)


def _start_publishing(_: None, front_end: Any) -> None:
    if not hasattr(front_end, "_overlay_publishes") and questions.can_be_asked(front_end.engine_core):
        front_end._overlay_publishes = True
        questions.run_beside_outputs(front_end, _keep_publishing(front_end.engine_core))


async def _keep_publishing(client: Any) -> None:
    shown: list[ProcessState] = []
    with warning_instead(_FAILED):
        while not client.resources.engine_dead:
            asked = [questions.ask(client, engine, engines.QUESTION) for engine in client.core_engines]
            await asyncio.wait(asked, timeout=SECONDS_BETWEEN_UPDATES)
            if client.resources.engine_dead:
                return
            if heard := [ProcessState(*row) for each in asked if each.done() for row in each.result()]:
                process_states.of_the_others = list(dict.fromkeys(heard))
            earlier = shown
            shown = [*process_states.here(process_states.FRONT_END), *process_states.of_the_others]
            _publish(shown, earlier)
            if not earlier:
                _log(shown)
            await asyncio.sleep(SECONDS_BETWEEN_UPDATES)


def _publish(shown: list[ProcessState], earlier: list[ProcessState]) -> None:
    versions = metrics.gauge("vllm:overlay_info", "The versions that this server runs.", "overlay", "vllm")
    versions.labels(__version__, vllm_version()).set(1)
    meaning = "1 for each state that a patch has in a kind of process."
    states = metrics.gauge("vllm:overlay_patch_info", meaning, *ProcessState._fields)
    for outdated in set(earlier) - set(shown):  # under several API servers, a series cannot be removed
        states.labels(*outdated).set(0)
    for each in shown:
        states.labels(*each).set(1)


def _log_for_a_program(_: None, program: Any) -> None:
    with warning_instead(_FAILED):
        client = program.engine_core
        if hasattr(client, "call_utility"):
            process_states.of_the_others = [
                ProcessState(*row) for row in client.call_utility(engines.QUESTION)
            ]
            _log([*process_states.here(process_states.FRONT_END), *process_states.of_the_others])
        else:
            _log(engines.of_engine(client.engine_core))


def _log(shown: list[ProcessState]) -> None:
    statuses, patches = process_states.merged(shown), runtime.load_catalogue().patches
    applied = ", ".join(each.name for each in statuses if each.state is State.APPLIED)
    missing = [f"{each.name} ({each.state})" for each in statuses if each.broken]
    off_by_reason: dict[str, list[str]] = {}
    for each in statuses:
        if each.state is State.OFF and not getattr(patches.get(each.name), "opt_in", False):
            off_by_reason.setdefault(each.reason, []).append(each.name)
    for reason, names in off_by_reason.items():
        if len(names) > _MOST_NAMED:
            missing.append(f"{len(names)} patches (off: {reason})")
        else:
            missing += [f"{name} (off)" for name in names]
    rest = f"; not in force: {', '.join(missing)}" if missing else ""
    log.logger.info("vllm-overlay %s, patches in force: %s%s", __version__, applied or "none", rest)
