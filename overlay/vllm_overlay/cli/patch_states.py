"""The patches' part of `status`: each one's state, whether it matters, and what an upgrade does to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from vllm_overlay import runtime
from vllm_overlay.cli import output, upgrade
from vllm_overlay.cli.upgrade import Upgrade
from vllm_overlay.patch import Patch
from vllm_overlay.state import PatchStatus

_DECLARED = (
    *("family", "summary", "symptoms", "upstream", "since", "fixed_in"),
    *("opt_in", "kind", "requires", "prevents", "changes"),
)
_ANSWERS = {True: "yes", False: "no", None: "maybe"}
_CHANGES = {
    upgrade.NEEDLESS: "It makes these patches needless",
    upgrade.NEW: "It brings these faults, which are patched there",
    upgrade.UNPATCHED: "It has these faults, and their patches do not work there",
    upgrade.UNKNOWN: "The measurements do not settle these",
}


@dataclass(frozen=True)
class PatchStates:
    statuses: list[PatchStatus]
    vllm: str
    has: Callable[[str], bool | None] | None = None
    """Answers questions about the user's configuration, if one was given."""
    target: Upgrade | None = None

    def as_json(self) -> dict[str, object]:
        found: dict[str, object] = {"patches": list(map(self._as_json, self.statuses))}
        if self.target:
            found["target"] = {"vllm": self.target.release, "measured_on": self.target.measured_on}
        return found

    def print(self) -> None:
        columns: dict[str, Callable[[PatchStatus], str]] = {
            "Patch": lambda each: each.name,
            "State": lambda each: each.state.value,
        }
        if self.has:
            columns["Matters"] = lambda each: _ANSWERS[self._matters(each)]
        if self.target:
            columns[f"On {self.target.release}"] = self._change
        columns["Reason"] = self._reason
        output.print_table(
            list(columns), [[cell(each) for cell in columns.values()] for each in self.statuses]
        )
        if self.target:
            print("", *map(output.printable, self._about(self.target)), sep="\n")

    def _as_json(self, status: PatchStatus) -> dict[str, object]:
        patch = _patch(status)
        return {
            "name": status.name,
            "state": status.state.value,
            "reason": status.reason,
            **{field: getattr(patch, field, None) for field in _DECLARED},
            "when": patch and patch.when._asdict(),
            **({"matches": self._matches(status), "matters": self._matters(status)} if self.has else {}),
            **({"upgrade": self._change(status)} if self.target else {}),
        }

    def _matches(self, status: PatchStatus) -> bool | None:
        patch = _patch(status)
        return patch.when.is_met(self.has) if patch and self.has else None

    def _matters(self, status: PatchStatus) -> bool | None:
        patch = _patch(status)
        return upgrade.is_here(patch, status, self.vllm) and self._matches(status) if patch else None

    def _reason(self, status: PatchStatus) -> str:
        patch = _patch(status)
        if not (patch and self.has and upgrade.is_here(patch, status, self.vllm)) or self._matches(status):
            return status.reason
        return "; ".join(filter(None, (status.reason, f"the fault needs: {patch.when}")))

    def _change(self, status: PatchStatus) -> str:
        return self.target.change(_patch(status), status, self.vllm) if self.target else upgrade.UNKNOWN

    def _about(self, target: Upgrade) -> Iterator[str]:
        basis = f" (as measured on {target.measured_on})" if target.measured_on != target.release else ""
        yield f"vLLM {target.release}{basis}, in place of {self.vllm}:"
        for change, words in _CHANGES.items():
            names = [
                each.name + " (not with this configuration)" * (self._matches(each) is False)
                for each in self.statuses
                if self._change(each) == change
            ]
            if names or change in (upgrade.NEEDLESS, upgrade.NEW):
                yield f"  {words}: {', '.join(names) or 'none'}."


def _patch(status: PatchStatus) -> Patch | None:
    return runtime.load_catalogue().patches.get(status.name)
