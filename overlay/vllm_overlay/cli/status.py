"""`vllm-overlay status`: does what a server's process would, then reports on it."""

import importlib
import importlib.metadata
import platform
import sys
from collections.abc import Callable, Sequence

import vllm_overlay_watcher as watcher
from vllm_overlay import __version__, runtime
from vllm_overlay.cli import output, status_of_a_server
from vllm_overlay.cli.configuration import Configuration
from vllm_overlay.cli.importing import settled_statuses
from vllm_overlay.cli.patch_states import PatchStates
from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.cli.upgrade import Upgrade
from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.settings import MASTER, read_settings
from vllm_overlay.versions import vllm_version

_LIBRARIES = ("torch", "triton", "xgrammar")


def run(
    as_json: bool, check: bool, url: str | None = None, target: str | None = None, serve: Sequence[str] = ()
) -> int:
    """`serve` holds the arguments of a `vllm serve`."""
    try:
        with output.stdout_to_stderr():
            upgrade = None if target is None else Upgrade(target)
            if url is not None:
                runtime.load_catalogue()
        if url is None:
            return _of_this_environment(serve, upgrade, as_json, check)
        if serve:
            raise Refusal(f"--url takes no model or flag of vllm serve, such as {serve[0]}")
        return status_of_a_server.run(url, upgrade, as_json, check)
    except Refusal as refusal:
        output.complain(str(refusal))
        if as_json:
            output.print_json({"overlay": __version__, "active": False, "error": str(refusal), "patches": []})
        return 2


def _of_this_environment(serve: Sequence[str], upgrade: Upgrade | None, as_json: bool, check: bool) -> int:
    if not output.vllm_is_installed():
        _print_without_vllm(output.NO_VLLM, as_json)
        return int(check)
    try:
        with output.stdout_to_stderr(), output.progress() as progress:
            statuses = settled_statuses(progress)
            has = _answers_for(serve, progress) if serve else None
    except Refusal:
        raise
    except CONTAINED as error:
        _print_without_vllm(f"vLLM is installed but cannot be imported: {describe(error)}", as_json)
        return 1
    states = PatchStates(statuses, vllm_version(), has, upgrade)
    if as_json:
        output.print_json(_environment() | states.as_json())
    else:
        _print_heading()
        states.print()
    return int(check and (not _active() or any(status.broken for status in statuses)))


def _answers_for(serve: Sequence[str], progress: Callable[[str], None]) -> Callable[[str], bool | None]:
    """Every question is asked now, while vLLM's own output is kept out of the report."""
    progress("reading the model and the flags")
    configuration, patches = Configuration(serve), runtime.load_catalogue().patches.values()
    entries = {entry for patch in patches for kind in patch.when for entry in kind}
    return {entry: configuration.has(entry) for entry in entries}.get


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
        activation = f"active (route: {watcher.route})"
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
