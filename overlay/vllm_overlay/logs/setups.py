"""Records how the server that wrote a part of a log was set up, as far as the log says."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from vllm_overlay.patch import DEVICES_OF_A_TYPE

_UNSET = ("None", "False", "1")


@dataclass(frozen=True)
class Setup:
    line: int = 0
    """The line from which this setup applies."""
    configuration: str = ""
    in_force: tuple[str, ...] = ()

    def has(self, entry: str) -> bool | None:
        """Tells whether this matches an entry of a patch's `when`."""
        if not entry.startswith("--"):
            devices = DEVICES_OF_A_TYPE.get(self._value_of("device_config") or "")
            is_a_device = any(entry in each for each in DEVICES_OF_A_TYPE.values())
            return entry in devices if devices and is_a_device else None
        name, _, wanted = entry.removeprefix("--").partition("=")
        value = self._value_of(name.replace("-", "_"))
        if value in (None, "auto"):
            return None
        return fnmatchcase(value or "", wanted) if wanted else value not in _UNSET

    def _value_of(self, path: str) -> str | None:
        names = r"=\w+\([^()]*?\b".join(map(re.escape, path.split(".")))
        found = re.search(rf"\b{names}='?([\w-]+)", self.configuration)
        return found[1] if found else None
