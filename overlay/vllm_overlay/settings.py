"""Reads the four environment variables."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from vllm_overlay.patch import Patch

MASTER = "VLLM_OVERLAY"
DISABLE = "VLLM_OVERLAY_DISABLE"
ENABLE = "VLLM_OVERLAY_ENABLE"
STRICT = "VLLM_OVERLAY_STRICT"
VARIABLES = (MASTER, DISABLE, ENABLE, STRICT)

_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "on", "yes"), True),
    **dict.fromkeys(("0", "false", "off", "no"), False),
}


class Settings(NamedTuple):
    on: bool
    strict: bool
    disabled: tuple[str, ...]
    enabled: tuple[str, ...]
    unreadable: tuple[str, ...]

    def why_off(self, patch: Patch) -> str | None:
        """A patch's own name outranks its family's; between equals, off wins."""
        if not self.on:
            return f"{MASTER} is off"
        for label in (patch.name, patch.family):
            if label in self.disabled:
                return f"{DISABLE} names {label}"
            if label in self.enabled:
                return None
        return f"opt-in: set {ENABLE}={patch.name}" if patch.opt_in else None

    def complaints(self, known_names: Collection[str]) -> Iterator[str]:
        yield from self.unreadable
        for variable, names in ((DISABLE, self.disabled), (ENABLE, self.enabled)):
            for name in names:
                if name not in known_names:
                    yield f"{variable}: {unknown_name(name, known_names)}"


def read_settings(environment: Mapping[str, str] = os.environ) -> Settings:
    unreadable = []

    def switch(variable: str, default: bool) -> bool:
        word = _tidy(environment.get(variable, ""))
        if word and word not in _SWITCH_WORDS:
            unreadable.append(f"{variable}={environment[variable]!r} is not 0 or 1; using {int(default)}")
        return _SWITCH_WORDS.get(word, default)

    return Settings(
        on=switch(MASTER, True),
        strict=switch(STRICT, False),
        disabled=split_names(environment.get(DISABLE, "")),
        enabled=split_names(environment.get(ENABLE, "")),
        unreadable=tuple(unreadable),
    )


def split_names(text: str) -> tuple[str, ...]:
    names = (_tidy(word).replace("_", "-") for word in re.split(r"[,;\s]+", text))
    return tuple(name for name in names if name and _SWITCH_WORDS.get(name) is not False)


def unknown_name(name: str, known_names: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, sorted(known_names), n=1, cutoff=0)
    return f"no patch or family is called {name!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else "")


def _tidy(word: str) -> str:
    # `docker run --env-file` passes quotes through.
    return word.strip().strip("'\"").strip().lower()
