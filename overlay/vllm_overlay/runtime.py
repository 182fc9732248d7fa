"""Applies and tracks the patches in one process, from the import of vLLM on."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

import vllm_overlay_watcher as watcher
from vllm_overlay import banner, edits, modules, vllm_envs
from vllm_overlay.discovery import Catalogue, discover
from vllm_overlay.errors import CONTAINED, SettingError, StrictModeError, describe
from vllm_overlay.messages import warn_once
from vllm_overlay.patch import Patch
from vllm_overlay.settings import DISABLE, STRICT, Settings, read_settings
from vllm_overlay.state import PatchStatus, State
from vllm_overlay.tracker import Tracker
from vllm_overlay.versions import vllm_version

started = False
_catalogue: Catalogue | None = None
trackers: dict[str, Tracker] = {}
"""This is keyed by patch name. It is replaced and never changed, since another thread may be reading it."""
_joined: set[str] = set()


def module_imported(module: ModuleType) -> None:
    """Called by the watcher, while the importer still waits for the module."""
    name = module.__spec__.name if module.__spec__ else module.__name__
    if name == "vllm":
        _refresh()
        return
    with _contained():
        _joined.discard(name)
        _join_vllm(name, module)
        for tracker in trackers.values():
            tracker.module_imported(name, module)
    _enforce_strict_mode()


def load_as_plugin() -> None:
    """The `vllm.general_plugins` entry point, which vLLM calls in each of its processes."""
    watcher.install("plugin")
    _refresh()


def patch_statuses() -> list[PatchStatus]:
    """Returns the state of every installed patch in this process, without importing their targets."""
    load_catalogue()
    settings = read_settings()
    statuses = []
    for tracker in trackers.values():
        status = tracker.status()
        if status.state is State.OFF and not tracker.is_counting():
            if reason := _why_off(tracker.patch, settings):
                status = PatchStatus(status.name, State.OFF, reason)
            elif watcher.route and "vllm" not in sys.modules:
                status = PatchStatus(status.name, State.WAITING, "vllm is not imported")
        statuses.append(status)
    return [*statuses, *_unloadable()]


def awaited_modules() -> list[tuple[str, str]]:
    """Returns pairs of a patch's name and a module that has not been imported yet."""
    return [(name, module) for name, tracker in trackers.items() for module in tracker.awaited_modules()]


def _refresh() -> None:
    """Follows the settings as they are now, since Ray sets a worker's variables after it imports vLLM."""
    global started
    settings = read_settings()
    if settings.error:
        raise SettingError(settings.error)
    started = True
    with _contained():
        for name in (vllm_envs.MODULE, banner.MODULE) if settings.on else (vllm_envs.MODULE,):
            watcher.watched.add(name)
            if module := modules.fully_imported(name):
                _join_vllm(name, module)
        if settings.on:
            catalogue = load_catalogue()
            for complaint in () if catalogue.postponed else settings.complaints(catalogue.names()):
                warn_once(complaint)
            for status in _unloadable():
                if status.broken:
                    warn_once(f"{status.name} is not applied ({status.state}): {status.reason}")
        for tracker in trackers.values():
            if reason := why_switched_off(tracker.patch, settings):
                tracker.switch_off(reason)
            elif not _lacks_a_requirement(tracker, settings):
                tracker.switch_on()
                watcher.watched.update(tracker.awaited_modules())
        # Only now, since one fix may import the target of another.
        for tracker in trackers.values():
            tracker.catch_up()
    _enforce_strict_mode()


def why_switched_off(patch: Patch, settings: Settings) -> str | None:
    return settings.why_off(patch, [each.patch for each in trackers.values()] if settings.only else ())


def _why_off(patch: Patch, settings: Settings, dependants: tuple[str, ...] = ()) -> str | None:
    if reason := why_switched_off(patch, settings):
        return reason
    for name in (each for each in patch.requires if each not in dependants):
        if name not in trackers:
            return f"it requires {name}, which is not installed"
        if not trackers[name].patch.affects(vllm_version()):
            continue
        if (status := trackers[name].status()).broken:
            return f"it requires {name}, which is {status.state}"
        if reason := _why_off(trackers[name].patch, settings, (*dependants, patch.name)):
            return f"it requires {name}, which is off: {reason}"
    return None


def _lacks_a_requirement(tracker: Tracker, settings: Settings) -> bool:
    """Switches the patch off if a patch that it requires is off, and warns since nobody asked for that."""
    reason = _why_off(tracker.patch, settings) if tracker.patch.requires else None
    if reason and not tracker.status().broken:
        tracker.switch_off(reason)
        if not (_catalogue and _catalogue.postponed):
            warn_once(f"{tracker.patch.name} is off: {reason}")
    return bool(reason)


def _stop_dependants() -> None:
    settings = read_settings()
    for tracker in trackers.values():
        if not why_switched_off(tracker.patch, settings):
            _lacks_a_requirement(tracker, settings)


def load_catalogue() -> Catalogue:
    global _catalogue, trackers
    if _catalogue is None:
        found = discover()
        with edits.lock:
            _catalogue = _catalogue or found
    _catalogue.load_postponed()
    with edits.lock:
        declared = _catalogue.patches.items()
        trackers = {name: trackers.get(name) or Tracker(patch, _stop_dependants) for name, patch in declared}
    return _catalogue


def _join_vllm(name: str, module: ModuleType) -> None:
    with edits.lock:
        if name in _joined or name not in (vllm_envs.MODULE, banner.MODULE):
            return
        _joined.add(name)
    with _contained():
        if name == vllm_envs.MODULE:
            vllm_envs.register(module, _traced_patches)
        else:
            banner.call_when_configured(module, _announce)


def _traced_patches() -> list[str]:
    return [f"{name}:{digest}" for name, each in trackers.items() for digest in each.traced_fingerprints()]


def _announce() -> None:
    _refresh()
    if read_settings().on:
        banner.log(_known_statuses())


def _known_statuses() -> list[PatchStatus]:
    return [*(tracker.status() for tracker in trackers.values()), *_unloadable()]


def _unloadable() -> list[PatchStatus]:
    settings = read_settings()
    return [
        status
        if settings.on and status.name not in settings.disabled
        else PatchStatus(status.name, State.OFF, f"switched off; {status.reason}")
        for status in (_catalogue.unloadable if _catalogue else ())
    ]


def _enforce_strict_mode() -> None:
    """This is checked after every import, because vLLM catches the errors of some imports."""
    if read_settings().strict and (broken := [status for status in _known_statuses() if status.broken]):
        details = "; ".join(f"{status.name} is {status.state}: {status.reason}" for status in broken)
        names = ",".join(status.name for status in broken)
        raise StrictModeError(f"{STRICT} is set and {details}. To start anyway, set {DISABLE}={names}")


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    try:
        yield
    except CONTAINED as error:
        if read_settings().strict:
            raise StrictModeError(f"{STRICT} is set and the overlay failed: {describe(error)}") from error
        warn_once(f"part of the overlay failed, and vLLM goes on without it: {describe(error)}")
