"""What a process says about its overlay, and how such statements differ.

Other versions of the overlay read this format: add fields, and change none.
"""

import json
import socket
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from vllm_overlay import State, __version__, patch_statuses
from vllm_overlay.settings import STRICT, read_settings

_NAMED_AT_MOST = 8


@dataclass(frozen=True)
class Identity:
    version: str
    patches: tuple[str, ...]
    """The patches that are switched on. Which of them are applied rightly differs between ranks."""
    strict: bool
    host: str = field(compare=False)


def own() -> str:
    patches = tuple(status.name for status in patch_statuses() if status.state is not State.OFF)
    return json.dumps(asdict(Identity(__version__, patches, read_settings().strict, socket.gethostname())))


def parse(statement: str | bytes) -> Identity:
    said = json.loads(statement)
    return Identity(said["version"], tuple(sorted(said["patches"])), said["strict"], said["host"])


def disagreement(ranks: Mapping[int, Identity | None], engine: Identity | None = None) -> str | None:
    """Names the ranks that differ from the engine, or else from the majority. None is a silent rank."""
    if engine:
        usual, whose = engine, f"the engine on {engine.host}"
    else:
        usual = Counter(filter(None, ranks.values())).most_common(1)[0][0]
        whose = _named({rank: each for rank, each in ranks.items() if each == usual})
    alike: defaultdict[str, dict[int, Identity | None]] = defaultdict(dict)
    for rank, identity in ranks.items():
        if identity != usual:
            alike[_difference(identity, usual)][rank] = identity
    if not alike:
        return None
    found = "; ".join(f"{_named(odd)}: {difference}" for difference, odd in alike.items())
    return (
        f"the ranks disagree, which can hang the engine or corrupt its output. Unlike {whose}, {found}. "
        "Give every machine the same overlay and the same VLLM_OVERLAY variables"
    )


def _difference(identity: Identity | None, usual: Identity) -> str:
    if identity is None:
        return "no overlay, one before 0.2.0, or VLLM_OVERLAY or rank-agreement switched off"
    if not identity.patches:
        return "every patch off"
    parts = []
    if identity.version != usual.version:
        parts.append(f"overlay {identity.version} instead of {usual.version}")
    if more := [name for name in identity.patches if name not in usual.patches]:
        parts.append(f"{', '.join(more)} on")
    if fewer := [name for name in usual.patches if name not in identity.patches]:
        parts.append(f"{', '.join(fewer)} off or not installed")
    if identity.strict != usual.strict:
        parts.append(f"{STRICT}={identity.strict:d}")
    return " and ".join(parts)


def _named(ranks: Mapping[int, Identity | None]) -> str:
    hosts = list(dict.fromkeys(identity.host for identity in ranks.values() if identity))
    numbers = f"rank{'s' * (len(ranks) > 1)} {_listed(list(map(str, ranks)))}"
    return f"{numbers} on {_listed(hosts)}" if hosts else numbers


def _listed(items: list[str]) -> str:
    beyond = len(items) - _NAMED_AT_MOST
    return ", ".join(items[:_NAMED_AT_MOST]) + (f" and {beyond} more" if beyond > 0 else "")
