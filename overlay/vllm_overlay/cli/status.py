"""`vllm-overlay status`: does what a server's process would, then reports on it."""

import argparse
import importlib
import importlib.metadata
import platform
import sys
from collections.abc import Sequence

import vllm_overlay_watcher as watcher
from vllm_overlay import __version__, runtime
from vllm_overlay.cli import output, status_of_a_server
from vllm_overlay.cli.importing import settled_statuses
from vllm_overlay.cli.patch_states import PatchStates
from vllm_overlay.cli.planned_server import PlannedServer
from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.cli.short_report import ShortReport
from vllm_overlay.cli.upgrade import Upgrade
from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.settings import MASTER, is_observing, read_settings
from vllm_overlay.versions import vllm_version

_LIBRARIES = ("torch", "triton", "xgrammar")


def run(options: argparse.Namespace, serve: Sequence[str] = ()) -> int:
    """`serve` holds the arguments of a `vllm serve`."""
    try:
        with output.stdout_to_stderr():
            upgrade = None if options.target is None else Upgrade(options.target)
            if options.url is not None:
                runtime.load_catalogue()
        if options.url is None:
            return _of_this_environment(serve, upgrade, options)
        if serve:
            raise Refusal(f"--url takes no model or flag of vllm serve, such as {serve[0]}")
        return status_of_a_server.run(upgrade, options)
    except Refusal as refusal:
        output.complain(str(refusal))
        if options.json:
            output.print_json({"overlay": __version__, "active": False, "error": str(refusal), "patches": []})
        return 2


def _of_this_environment(serve: Sequence[str], upgrade: Upgrade | None, options: argparse.Namespace) -> int:
    if not output.vllm_is_installed():
        _print_without_vllm(output.NO_VLLM, options.json)
        return int(options.check)
    planned = None
    try:
        with output.stdout_to_stderr(), output.progress() as progress:
            statuses = settled_statuses(progress)
            if serve:
                progress("reading the model and the flags")
                planned = PlannedServer(serve)
                statuses = planned.as_its_engines_find(statuses)
    except Refusal:
        raise
    except CONTAINED as error:
        _print_without_vllm(f"vLLM is installed but cannot be imported: {describe(error)}", options.json)
        return 1
    states = PatchStates(statuses, vllm_version(), planned.answers.get if planned else None, upgrade)
    report = planned and ShortReport(statuses, vllm_version(), planned.answers, planned.doubt)
    if options.json:
        output.print_json(_environment() | states.as_json() | (report.as_json() if report else {}))
    else:
        _print_heading()
        (report if report and not (options.all or upgrade) else states).print()
    return int(options.check and (not _active() or any(status.broken for status in statuses)))


def _active() -> bool:
    return runtime.started and read_settings().on


def _environment() -> dict[str, object]:
    return {
        "overlay": __version__,
        "active": _active(),
        "route": watcher.route,
        "vllm": vllm_version() if "vllm" in sys.modules else None,
        "python": platform.python_version(),
        **{library: _version_of(library) for library in _LIBRARIES},
    }


def _version_of(library: str) -> str | None:
    if version := getattr(sys.modules.get(library), "__version__", None):
        return str(version)
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def _print_heading() -> None:
    if _active():
        activation = f"{'only observing' if is_observing() else 'active'} (route: {watcher.route})"
    elif read_settings().on:
        activation = "not active: no .pth file or sitecustomize ran, and vLLM did not load the plugin"
    else:
        activation = f"not active: {MASTER} is off"
    found = _environment()
    labels = ("vLLM", "Python", "torch", "Triton", "xgrammar")
    print(f"vllm-overlay {__version__}, {activation}")
    print(", ".join(f"{label} {found[label.lower()] or 'absent'}" for label in labels), end="\n\n")


def _print_without_vllm(why: str, as_json: bool) -> None:
    if as_json:
        output.print_json(_environment() | {"active": False, "error": why, "patches": []})
    else:
        print(why)
