"""How a patch declares itself.

    PATCH = Patch(
        name="quiet-greeting",
        family="acme",
        summary="The greeting no longer wakes the neighbours",
        hooks=[Hook("vllm.greeting", "acme_patches.quiet_greeting.fix:lower_voice")],
        reproduction="acme_patches.quiet_greeting.reproduction:CASES",
    )

Code is named as "module:attribute", so that a declaration imports neither vLLM nor torch.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from vllm_overlay.proof.case import Case
from vllm_overlay.target import Target
from vllm_overlay.versions import among, parse_release, spans

DEVICES_OF_A_TYPE = {"cuda": ("CUDA", "ROCm"), "xpu": ("XPU",), "cpu": ("CPU",), "tpu": ("TPU",)}
"""What `When` calls the devices that torch knows by a type."""
HARMS = ("wrong answer", "crash", "hang", "breach", "error")


@dataclass(frozen=True)
class Hook:
    """Calls `fix` with a `Target` once `module` has been imported."""

    module: str
    fix: str | Callable[[Target], None]
    optional: bool = False
    """Some releases lack the module, and the patch is complete without it there."""
    traced: bool = False
    """torch.compile traces the edited code, so the edit must change vLLM's compile-cache key."""
    found_in: str | None = None
    """The releases in which this hook must find the fault, such as "0.19-0.21". By default, the patch's."""

    def __post_init__(self) -> None:
        spans(self.found_in or "")
        if not (isinstance(self.module, str) and all(map(str.isidentifier, self.module.split(".")))):
            raise ValueError(f"a hook needs a module's full name, not {self.module!r}")


class When(NamedTuple):
    """The servers that can meet a fault: those that match an entry of each list that is not empty."""

    models: Sequence[str] = ()
    flags: Sequence[str] = ()
    """Flags of `vllm serve`, whether they are given or on by default."""
    devices: Sequence[str] = ()

    def __str__(self) -> str:
        return "; ".join(" or ".join(entries) for entries in self if entries) or "any server"

    def is_met(self, has: Callable[[str], bool | None]) -> bool | None:
        """`has` says whether a server matches an entry. For both, None stands for "not known"."""
        answers = [set(map(has, entries)) for entries in self if entries]
        if {False} in answers:
            return False
        return all(True in each for each in answers) or None


@dataclass(frozen=True, kw_only=True)
class Patch:
    name: str
    summary: str
    hooks: Sequence[Hook]
    family: str = "other"
    symptoms: Sequence[str] = ()
    """Text that the fault leaves in a log."""
    upstream: Sequence[str] = ()
    """Links to the reports."""
    since: str | None = None
    """The first release with the fault."""
    fixed_in: str | None = None
    """The first later release without it."""
    opt_in: bool = False
    kind: Literal["fix", "feature"] = "fix"
    """A feature adds what stock never claimed to have, so `verify` does not call it fixed."""
    requires: Sequence[str] = ()
    """The patches without which this one is off, on the releases that they affect."""
    when: When = field(default=When())
    prevents: Literal["wrong answer", "crash", "hang", "breach", "error", ""] = ""
    """The worst that the fault does on stock. `status` groups the patches by it."""
    changes: str = ""
    """A sentence on what clients notice, if some request that stock serves now gets another reply."""
    under_observe: Literal["off", "on", "counts"] = "off"
    """With VLLM_OVERLAY=observe: "on" if it changes no reply, and "counts" if it then only counts."""
    obstacle: str | None = None
    """A function of a `VllmConfig`, which says why the patch is off for such an engine, or returns None."""
    reproduction: str | Sequence[Case] | None = None
    preload: str | None = None
    """A function that `verify` calls once, before it forks for the patches that name it."""

    def __post_init__(self) -> None:
        for name in ("symptoms", "upstream", "requires"):
            object.__setattr__(self, name, _listed(getattr(self, name)))
        object.__setattr__(self, "when", When(*map(_listed, self.when)))
        for label in (self.name, self.family, *self.requires):
            if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", label):
                raise ValueError(f"{label!r} is not a valid name: use lower-case words joined by hyphens")
        if not (
            isinstance(self.hooks, Sequence)
            and self.hooks
            and all(isinstance(hook, Hook) for hook in self.hooks)
        ):
            raise ValueError(f"{self.name}: hooks must be a list of one or more Hook")
        if self.kind not in ("fix", "feature"):
            raise ValueError(f"{self.name}: the kind is 'fix' or 'feature', not {self.kind!r}")
        for name, allowed in (("prevents", (*HARMS, "")), ("under_observe", ("off", "on", "counts"))):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{self.name}: {name} is one of {allowed}, not {getattr(self, name)!r}")
        for release in (self.since, self.fixed_in):
            if release is not None and parse_release(release) is None:
                raise ValueError(f"{self.name}: {release!r} is not a vLLM release such as '0.26.0'")

    def affects(self, version: str) -> bool:
        """Tells whether the declared releases include `version`. An unreadable version is included."""
        release = parse_release(version)
        if release is None:
            return True
        first, end = parse_release(self.since or ""), parse_release(self.fixed_in or "")
        return (first is None or first <= release) and (end is None or release < end)

    def surely_affects(self, version: str, releases: str | None = None) -> bool:
        """Like `affects`, but an unreadable version is left out. A hook or a case may pass its `releases`."""
        if releases is not None:
            return among(version, releases)
        is_any_release = not (self.since or self.fixed_in)
        return is_any_release or (parse_release(version) is not None and self.affects(version))

    @property
    def releases(self) -> str:
        """The declared releases, in words."""
        bounds = (self.since and f"from {self.since}", self.fixed_in and f"before {self.fixed_in}")
        return ", ".join(filter(None, bounds)) or "all"


def _listed(entries: Sequence[str]) -> Sequence[str]:
    return (entries,) if isinstance(entries, str) else entries


def resolve(reference: object) -> Any:
    """Returns what a "module:attribute" string names. Any other value is returned as it is."""
    return resolve_name(reference) if isinstance(reference, str) else reference
