"""The report for one configuration, planned or running. It fits on a screen."""

import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from vllm_overlay import runtime
from vllm_overlay.advisories import findings
from vllm_overlay.advisories.record import Advisory
from vllm_overlay.advisories.shipped import whole_record
from vllm_overlay.cli import output, upgrade
from vllm_overlay.patch import Patch
from vllm_overlay.state import PatchStatus, State
from vllm_overlay.versions import OLDEST_SUPPORTED, is_older_than_supported, parse_release

_LISTED = {"wrong answer": "Wrong answers", "crash": "Crashes", "hang": "Hangs"}
_WIDTH = 120


class ShortReport:
    def __init__(
        self,
        statuses: Sequence[PatchStatus],
        vllm: str,
        answers: Mapping[str, bool],
        doubt: str | None = None,
    ) -> None:
        """`doubt` says why the states may not hold for this configuration's engines."""
        self._statuses, self._vllm, self._answers, self._doubt = statuses, vllm, answers, doubt
        self._patches = runtime.load_catalogue().patches
        self._known = [(self._patches[each.name], each) for each in statuses if each.name in self._patches]
        self._relevant = [
            (patch, status)
            for patch, status in self._known
            if upgrade.is_here(patch, status, vllm) and patch.when.is_met(answers.get) is not False
        ]

    def as_json(self) -> dict[str, object]:
        advisories = self._open_advisories()
        return {"open_advisories": advisories and [each.id for each in advisories], "doubt": self._doubt}

    def print(self) -> None:
        width = min(_WIDTH, shutil.get_terminal_size((_WIDTH, 0)).columns)
        for line in map(output.printable, self._lines()):
            indent = " " * (len(line) - len(line.lstrip()) + 2)
            print(textwrap.fill(line, width, subsequent_indent=indent, break_on_hyphens=False))

    def _lines(self) -> Iterator[str]:
        yield "When an engine fails:"
        for patch, status in self._known:
            if patch.obstacle:
                yield f"  {patch.name} is {self._whether_on(status)}"
        yield "Faults that this configuration can meet on stock, by their patches (? where unsure):"
        for harm, heading in _LISTED.items():
            yield f"  {heading}: {self._names([each for each, _ in self._relevant if each.prevents == harm])}"
        yield from self._unpatched()
        yield "What changes for clients:"
        changed = [each for each, status in self._relevant if each.changes and status.state is State.APPLIED]
        yield from [f"  {each.changes} ({each.name})" for each in changed] or ["  Nothing that stock serves."]
        yield self._about_advisories()
        others = len(self._statuses) - len(self._relevant)
        yield f"{others} patches are for other models, flags or releases. --all describes every patch."

    def _whether_on(self, status: PatchStatus) -> str:
        if status.state is not State.APPLIED:
            return f"{status.state}: {status.reason}"
        return f"applied, but may be off for this engine, since {self._doubt}" if self._doubt else "on"

    def _names(self, patches: Sequence[Patch]) -> str:
        def marked(patch: Patch) -> str:
            return patch.name + "?" * (patch.when.is_met(self._answers.get) is None)

        particular = ", ".join(sorted(marked(each) for each in patches if any(each.when)))
        general = ", ".join(sorted(each.name for each in patches if not any(each.when)))
        return "; ".join(filter(None, (particular, general and f"on any server: {general}"))) or "none known"

    def _unpatched(self) -> Iterator[str]:
        """A patch that is waiting has a target which this server never imports."""
        by_reason: dict[str, list[str]] = {}
        exposed = [status for patch, status in self._relevant if patch.prevents and status.state is State.OFF]
        for status in (*exposed, *(each for each in self._statuses if each.broken)):
            reason = "opt-in" if status.reason.startswith("opt-in") else status.reason
            by_reason.setdefault(f"{status.state}: {reason}", []).append(status.name)
        for reason, names in by_reason.items():
            yield f"  NOT PATCHED ({reason}): {', '.join(sorted(names))}"
        if is_older_than_supported(self._vllm):
            yield (
                f"  THIS LIST IS NOT COMPLETE: many patches need vLLM {OLDEST_SUPPORTED} or later,"
                " and this older release may have their faults."
            )
        elif not by_reason:
            yield "  Each of these is patched."

    def _about_advisories(self) -> str:
        if (advisories := self._open_advisories()) is None:
            return "Open advisories: not known for this release."
        listed = ", ".join(f"{each.id} ({each.severity})" for each in advisories)
        return f"Open advisories that may apply (`audit` explains them): {listed or 'none'}"

    def _open_advisories(self) -> list[Advisory] | None:
        if not (parse_release(self._vllm) and (known := whole_record()) and known.covers(self._vllm)):
            return None
        is_behind_rust = self._answers.get(findings.RUST)
        obstacle = findings.behind_rust if is_behind_rust else findings.unless_applied(self._statuses)
        found = findings.assess(known, self._vllm, self._patches, obstacle)
        still_open = (each.advisory for each in found if each.status == findings.OPEN)
        return [each for each in still_open if each.when.is_met(self._answers.get) is not False]
