"""`vllm-overlay status --url`: reports on a server that is running."""

import argparse
from dataclasses import replace
from typing import Any

from vllm_overlay.cli import output, running
from vllm_overlay.cli.patch_states import PatchStates
from vllm_overlay.cli.short_report import ShortReport
from vllm_overlay.cli.upgrade import Upgrade
from vllm_overlay.state import PatchStatus, State

_SILENT = "publishes no patch: it runs no overlay or one before 0.6.0, or patch-states is not in force"


def run(target: Upgrade | None, options: argparse.Namespace) -> int:
    server = running.read(options.url)
    statuses = [_with_its_processes(each, server) for each in server.statuses]
    vllm, is_active = server.vllm or "unknown", bool(statuses)
    states = PatchStates(statuses, vllm, server.answers.get if server.answers else None, target)
    # A patch that waits will be applied if the server ever imports its target.
    ready = [
        replace(each, state=State.APPLIED) if each.state is State.WAITING else each
        for each in server.statuses
    ]
    short = ShortReport(ready, vllm, server.answers) if server.answers else None
    if options.json:
        report: dict[str, Any] = states.as_json() | (short.as_json() if short else {})
        for patch in report["patches"]:
            patch["processes"] = server.processes[patch["name"]]
        found = {"url": server.url, "overlay": server.overlay, "vllm": server.vllm, "active": is_active}
        output.print_json(found | {"stuck": server.is_stuck, "counts": server.counts} | report)
    elif is_active:
        print(output.printable(f"vllm-overlay {server.overlay} on vLLM {server.vllm}, from {server.url}"))
        print("An engine is stuck.\n" * server.is_stuck + "No standby is ready.\n" * server.lacks_its_standby)
        (short if short and not (options.all or target) else states).print()
        counts = [f"  {series} {count}" for series, count in server.counts.items() if count]
        print("\nSince it started:", *map(output.printable, counts or ["  every counter is 0"]), sep="\n")
    else:
        print(output.printable(f"{server.url} {_SILENT}."))
    return int(options.check and (not is_active or server.is_stuck or any(each.broken for each in statuses)))


def _with_its_processes(status: PatchStatus, server: running.Server) -> PatchStatus:
    where = [name for name, states in server.processes[status.name].items() if status.state.value in states]
    if status.state is State.WAITING:
        return replace(status, reason="no process has imported its target yet")
    if status.state is State.APPLIED or len(where) < len(server.processes[status.name]):
        return replace(status, reason=": ".join(filter(None, (f"in {', '.join(where)}", status.reason))))
    return status
