"""Each patch's verdict on each release. It ships, for `status --target`, and the docs' table shows it."""

import json
from typing import TypedDict

from environments import PROJECT
from sweep_measure import Measurement
from sweep_releases import order

FILE = PROJECT / "patches/vllm_overlay_patches/measured.json"


class Column(TypedDict):
    python: str
    verdicts: dict[str, str]


Record = dict[str, Column]


def load() -> Record:
    return dict(json.loads(FILE.read_text())) if FILE.exists() else {}


def save(record: Record) -> None:
    FILE.write_text(json.dumps({each: record[each] for each in sorted(record, key=order)}, indent=1) + "\n")


def column(result: Measurement, earlier: Column | None = None) -> Column:
    """A patch that was not verified this time keeps its verdict, or stays without one."""
    verdicts = (earlier["verdicts"] if earlier else {}) | {
        name: proof["verdict"] for name, proof in result.proofs.items()
    }
    broken = {
        name for name, status in result.statuses.items() if status["state"] in ("unrecognised", "failed")
    }
    return {
        "python": result.python,
        "verdicts": {
            name: "unrecognised" if name in broken else verdicts[name]
            for name in result.statuses
            if name in broken or name in verdicts
        },
    }
