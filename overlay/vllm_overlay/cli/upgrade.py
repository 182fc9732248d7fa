"""Works out what another vLLM release would change, from the verdicts that a package of patches ships."""

import json

from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.patch import Patch
from vllm_overlay.shipped import shipped
from vllm_overlay.state import PatchStatus, State
from vllm_overlay.versions import is_modified, parse_release

FILE = "measured.json"
NEEDLESS = "needless"
NEW = "new"
STAYS = "stays"
UNPATCHED = "unpatched"
ABSENT = "absent"
UNKNOWN = "unknown"
_NO_FAULT = ("not affected", "not tried")
_NO_CURE = ("STILL BROKEN", "unrecognised")


class Upgrade:
    def __init__(self, target: str) -> None:
        self._verdicts = _shipped_verdicts()
        wanted = parse_release(target.strip())
        of_its_minor = {
            release: name
            for name in self._verdicts
            if (release := parse_release(name)) and wanted and release[:2] == wanted[:2]
        }
        if not (wanted and of_its_minor):
            raise Refusal(f"vLLM {target} has not been measured; these have: {', '.join(self._verdicts)}")
        self.measured_on = of_its_minor.get(wanted) or of_its_minor[max(of_its_minor)]
        self.release = ".".join(map(str, wanted)) if target.count(".") > 1 else self.measured_on

    def verdict(self, patch: str) -> str | None:
        return self._verdicts[self.measured_on].get(patch)

    def change(self, patch: Patch | None, status: PatchStatus, current: str) -> str:
        verdict = self.verdict(status.name)
        if patch is None or verdict in (None, "could not run") or self._depends_on_more(patch):
            return UNKNOWN
        is_there = verdict not in _NO_FAULT
        if patch.affects(self.release) != patch.affects(self.measured_on):  # it came or went between them
            is_there = patch.affects(self.release)
        if is_there and verdict in _NO_CURE:
            return UNPATCHED
        if is_here(patch, status, current):
            return STAYS if is_there else NEEDLESS
        return NEW if is_there else ABSENT

    def _depends_on_more(self, patch: Patch) -> bool:
        """Tells whether a release declared faulty was measured without it, as on another Python."""
        clean = (name for name, each in self._verdicts.items() if each.get(patch.name) == "not affected")
        return any(map(patch.affects, clean))


def is_here(patch: Patch, status: PatchStatus, version: str) -> bool:
    """Tells whether this vLLM has the fault. What a patch found in the code outweighs the version number."""
    if status.state in (State.APPLIED, State.NOT_NEEDED):
        return status.state is State.APPLIED and (patch.affects(version) or is_modified(version))
    return patch.affects(version)


def _shipped_verdicts() -> dict[str, dict[str, str]]:
    verdicts: dict[str, dict[str, str]] = {}
    for releases in shipped(FILE, json.loads):  # the patches of a package that has none are `unknown`
        for release, measured in releases.items():
            verdicts.setdefault(release, {}).update(measured["verdicts"])
    return verdicts
