"""Reads the environment variables."""

import difflib
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from vllm_overlay.messages import warn_once
from vllm_overlay.patch import Patch

MASTER = "VLLM_OVERLAY"
DISABLE = "VLLM_OVERLAY_DISABLE"
ENABLE = "VLLM_OVERLAY_ENABLE"
ONLY = "VLLM_OVERLAY_ONLY"
STRICT = "VLLM_OVERLAY_STRICT"
BLOCKED_SECONDS = "VLLM_OVERLAY_BLOCKED_SECONDS"
SPINNING_SECONDS = "VLLM_OVERLAY_SPINNING_SECONDS"
RESTARTS = "VLLM_OVERLAY_RESTARTS"
REPORTS = "VLLM_OVERLAY_REPORTS"
GRAMMAR_SECONDS = "VLLM_OVERLAY_GRAMMAR_SECONDS"
LIMITS = "VLLM_OVERLAY_LIMITS"
GDN_KERNELS = "VLLM_OVERLAY_GDN_KERNELS"
VARIABLES = (
    MASTER,
    DISABLE,
    ENABLE,
    ONLY,
    STRICT,
    BLOCKED_SECONDS,
    SPINNING_SECONDS,
    RESTARTS,
    REPORTS,
    GRAMMAR_SECONDS,
    LIMITS,
    GDN_KERNELS,
)

OBSERVE = "observe"
_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "on", "yes"), True),
    **dict.fromkeys(("0", "false", "off", "no"), False),
}
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600}
# Compiled on use, since this module is part of `import vllm`.
_DURATION = r"(\d+\.?\d*|\.\d+) *(?:(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:ours?)?)?"
_LIMIT = r"([\w-]+) *[=:] *(?:(\d[\d_]*(?:\.\d+)?) *(?:([kmg])(i?))?b?|off|none)"
_BETWEEN_LIMITS = r"[,;\s]+(?=[\w-]+ *[=:])"


class Settings(NamedTuple):
    on: bool
    is_observing: bool
    strict: bool
    disabled: tuple[str, ...]
    enabled: tuple[str, ...]
    only: tuple[str, ...]
    unreadable: tuple[str, ...]
    error: str | None
    """Says that the value of VLLM_OVERLAY is not known. No default is safe for that one."""

    def why_off(self, patch: Patch, others: Collection[Patch] = ()) -> str | None:
        """A patch's own name outranks its family's. If both variables name it, the patch is off.

        `others` are the installed patches, any of which may require this one.
        """
        if not self.on:
            return f"{MASTER} is off"
        if self.is_observing and patch.under_observe == "off":
            return f"{MASTER} is {OBSERVE}"
        for label in (patch.name, patch.family):
            if label in self.disabled:
                return f"{DISABLE} names {label}"
            if label in self.enabled or (label == patch.name and label in self.only):
                return None
        if self.only:
            rest = [each for each in others if each is not patch]
            if any(patch.name in each.requires and not self.why_off(each, rest) for each in rest):
                return None
            if patch.family not in self.only:
                return f"{ONLY} does not name it"
        return f"opt-in: set {ENABLE}={patch.name}" if patch.opt_in else None

    def complaints(self, known_names: Collection[str]) -> Iterator[str]:
        yield from self.unreadable
        for variable, names in ((DISABLE, self.disabled), (ENABLE, self.enabled), (ONLY, self.only)):
            for name in names:
                if name not in known_names:
                    yield f"{variable}: {unknown_name(name, known_names)}"


def read_settings(environment: Mapping[str, str] = os.environ) -> Settings:
    unreadable: list[str] = []
    mode = _tidy(environment.get(MASTER, "")) or "1"
    is_known = mode == OBSERVE or mode in _SWITCH_WORDS
    return Settings(
        on=_SWITCH_WORDS.get(mode, is_known),
        is_observing=is_observing(environment),
        strict=read_switch(STRICT, False, environment, unreadable.append),
        disabled=split_names(environment.get(DISABLE, "")),
        enabled=split_names(environment.get(ENABLE, "")),
        only=split_names(environment.get(ONLY, "")),
        unreadable=tuple(unreadable),
        error=None if is_known else f"{MASTER}={environment[MASTER]!r} is not known: use 1, 0 or {OBSERVE}",
    )


def is_observing(environment: Mapping[str, str] = os.environ) -> bool:
    """Reads just this one setting, since some patches call it for every request."""
    return _tidy(environment.get(MASTER, "")) == OBSERVE


def read_switch(
    variable: str,
    default: bool,
    environment: Mapping[str, str] = os.environ,
    complain: Callable[[str], None] = warn_once,
) -> bool:
    word = _tidy(environment.get(variable, ""))
    if word and word not in _SWITCH_WORDS:
        complain(f"{variable}={environment[variable]!r} is not 0 or 1; using {int(default)}")
    return _SWITCH_WORDS.get(word, default)


def read_seconds(variable: str, default: float, environment: Mapping[str, str] = os.environ) -> float:
    """Reads a limit such as 90, 90s or 30m. 0 or "off" means no limit, and gives infinity."""
    word = _tidy(environment.get(variable, ""))
    if found := re.fullmatch(_DURATION, word):
        return float(found[1]) * _SECONDS_IN["".join(found.groups("")[1:])] or math.inf
    if _SWITCH_WORDS.get(word) is False:
        return math.inf
    if word:
        warn_once(f"{variable}={environment[variable]!r} is not a time such as 90 or 30m; using {default:g}")
    return default


def read_count(variable: str, default: int, environment: Mapping[str, str] = os.environ) -> int:
    word = _tidy(environment.get(variable, ""))
    if word.isdecimal():
        return int(word)
    if _SWITCH_WORDS.get(word) is False:
        return 0
    if word:
        warn_once(f"{variable}={environment[variable]!r} is not a whole number; using {default}")
    return default


def read_limits(
    defaults: Mapping[str, float], environment: Mapping[str, str] = os.environ
) -> dict[str, float]:
    """Reads pairs such as `tools=5000, body_bytes=1GiB`. 0 or "off" means no limit, and gives infinity."""
    limits = dict(defaults)
    for pair in filter(None, re.split(_BETWEEN_LIMITS, _tidy(environment.get(LIMITS, "")).strip(",; "))):
        found = re.fullmatch(_LIMIT, pair.replace(",", ""))
        if not found or (name := found[1].replace("-", "_")) not in limits:
            warn_once(
                f"{LIMITS}: {pair!r} is not NAME=NUMBER, and is ignored; the names are {', '.join(limits)}"
            )
            continue
        unit = (1024 if found[4] else 1000) ** " kmg".index(found[3] or " ")
        limits[name] = int(float((found[2] or "0").replace("_", "")) * unit) or math.inf
    return limits


def read_folder(variable: str) -> str:
    return os.path.expanduser(os.environ.get(variable, "").strip().strip("'\""))


def split_names(text: str) -> tuple[str, ...]:
    names = (_tidy(word).replace("_", "-") for word in re.split(r"[,;\s]+", text))
    return tuple(name for name in names if name and _SWITCH_WORDS.get(name) is not False)


def unknown_name(name: str, known_names: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, sorted(known_names), n=1, cutoff=0)
    return f"no patch or family is called {name!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else "")


def _tidy(word: str) -> str:
    # `docker run --env-file` passes quotes through.
    return word.strip().strip("'\"").strip().lower()
