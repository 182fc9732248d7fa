"""Judges measurements, and lays them out as the table in the docs."""

from collections.abc import Collection, Iterator
from typing import Any

from sweep_measure import Measurement
from sweep_record import Record
from sweep_releases import FIRST_SUPPORTED, order

_FAILED = ("fault", "error")
_NOT_MEASURED = "not measured"
_MARKS = {
    _NOT_MEASURED: " ",
    "fixed": "●",
    "clearer error": "◐",
    "works": "+",
    "not affected": "·",
    "not tried": "-",
    "could not run": "?",
    "STILL BROKEN": "✗",
    "unrecognised": "!",
}
_PAGE = """\
# Patches by release

`python3 build/sweep.py` [writes this page](development.md#the-release-sweep), from `status --check` and
`verify` on each official release. It ran on a CPU, with a fake device.

| Mark | Meaning |
|---|---|
| ● | stock has the fault, and the patch fixes it |
| ◐ | stock has the fault; with the patch the work still fails, with a clear error |
| + | a feature, which works |
| · | stock does not have the fault |
| - | not tried: the release lacks what the cases need |
| ? | the reproduction cannot run |
| ✗ | stock has the fault, and so does the overlay |
| ! | the patch does not recognise this release, and steps aside |
| (blank) | not measured on this release |

{table}

Before {first}, the only promise is that no case is worse than on stock.
`triton-source` depends on the Python.
[`status --target`](commands.md#before-an-upgrade) reads the same verdicts.
"""


def problems(result: Measurement, verified_before: Collection[str] = ()) -> list[str]:
    if result.error:
        return [result.error]
    is_supported = order(result.release) >= order(FIRST_SUPPORTED)
    judge = _faults if is_supported else _regressions
    found = []
    for name, status in result.statuses.items():
        if proof := result.proofs.get(name):
            found += [
                f"{name}: {each}" for each in (*judge(status, proof), *_misdeclared(proof, is_supported))
            ]
        elif status["state"] == "failed" or (status["state"] == "unrecognised" and is_supported):
            found.append(f"{name}: {status['state']}: {status['reason']}")
        elif name not in verified_before:
            found.append(f"{name}: not verified")
    return found + result.upstream_problems


def _faults(status: dict[str, Any], proof: dict[str, Any]) -> Iterator[str]:
    if status["state"] in ("unrecognised", "failed"):
        yield f"{status['state']}: {status['reason']}"
    if proof["result"] in ("STILL BROKEN", "could not run"):
        yield f"{proof['result']}: {proof['reason']}"


def _regressions(status: dict[str, Any], proof: dict[str, Any]) -> Iterator[str]:
    if status["state"] == "failed":
        yield f"failed: {status['reason']}"
    patched = {each["case"]: each for each in proof["patched"]}
    for stock in proof["stock"]:
        seen = patched.get(stock["case"], {"outcome": "error", "detail": "it did not run"})
        if stock["outcome"] not in _FAILED and seen["outcome"] in _FAILED:
            yield f"worse than stock: {stock['case']}: {seen['detail']}"


def _misdeclared(proof: dict[str, Any], is_supported: bool) -> Iterator[str]:
    for stock in proof["stock"]:
        # The fakes cannot serve on every older release, and a case that was not tried shows nothing.
        if stock["case"] in proof["unexpected"] and (is_supported or stock["outcome"] != "not tried"):
            if stock["outcome"] == "fault":
                yield f"stock has the fault outside the declared releases: {stock['case']}"
            else:
                yield f"stock lacks the fault, so narrow the releases or retire the case: {stock['case']}"


def render(record: Record) -> str:
    columns = list(record.values())
    names = list(dict.fromkeys(name for column in reversed(columns) for name in column["verdicts"]))
    rows = [
        ["Patch", *record],
        ["---", *(":-:" for _ in columns)],
        ["*Python*", *(column["python"] for column in columns)],
        *(
            [f"`{name}`", *(_MARKS[column["verdicts"].get(name, _NOT_MEASURED)] for column in columns)]
            for name in names
        ),
    ]
    return _PAGE.format(table="\n".join(f"| {' | '.join(row)} |" for row in rows), first=FIRST_SUPPORTED)
