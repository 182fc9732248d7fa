"""What a report holds. The patch's page of the manual describes the format."""

from datetime import datetime, timezone

from vllm_overlay.logs.reports import FORMAT, MARK
from vllm_overlay_patches.common.incidents import Incident
from vllm_overlay_patches.health import history, log, process_states, stacks
from vllm_overlay_patches.health.reports import errors, setup, worker_errors


def of(incident: Incident, latest_settings: dict[str, object]) -> dict[str, object]:
    engine, process = incident.engine, log.this_process()
    past = None if engine is None else history.of(engine)
    own_chain = errors.chain(incident.error, process) if incident.error else []
    config = getattr(engine, "vllm_config", None)
    statuses = process_states.merged([*process_states.here("", engine), *process_states.of_the_others])
    return {
        MARK: FORMAT,
        "kind": incident.kind,
        "summary": incident.summary,
        "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "versions": setup.versions(),
        "flags": setup.flags(),
        "variables": setup.variables(),
        "settings": setup.settings(config) if config else latest_settings,
        "patches": {each.name: each.state.value for each in statuses},
        "errors": [*worker_errors.take_first(), *own_chain],
        "stacks": {
            name: text.strip().splitlines()
            for name, text in {
                **(stacks.of_this_process() if incident.error else {}),
                **incident.stacks,
            }.items()
        },
        **history.decoded(bytes(past.records) if past else incident.history),
    }
