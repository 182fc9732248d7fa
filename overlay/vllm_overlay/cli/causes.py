"""Prints the causes that `explain` has found."""

import re
from dataclasses import asdict

from vllm_overlay.logs.causes import CONTAINED, FATAL, HANG, UNKNOWN, Cause
from vllm_overlay.logs.lines import Quote
from vllm_overlay.logs.scan import Findings

HEALTHY = "healthy"
_SHOWN_LENGTH = 1000
_OUTCOMES = {
    FATAL: "It was fatal.",
    HANG: "The server hung.",
    UNKNOWN: "The log does not show whether the server survived it.",
}
_HINTS = {
    "timeout": "Something stopped answering before this: look at the workers' stacks.",
    "collective timeout": "Some rank never joined in: look at the ranks that do not say this.",
    "unexplained death": "This only follows from a death, whose cause is not in the log.",
}


def verdict(findings: Findings) -> str:
    if findings.first_cause:
        return findings.first_cause.outcome
    if findings.not_understood or findings.is_incomplete:
        return UNKNOWN
    if findings.contained:
        return CONTAINED
    return HEALTHY if findings.has_served else UNKNOWN


def as_text(findings: Findings, has_faults: bool) -> list[str]:
    if cause := findings.first_cause:
        lines = [
            f"First cause: {_heading(cause)}. {_OUTCOMES[cause.outcome]}",
            *_evidence(cause),
            *_hint(cause),
        ]
    elif unread := findings.not_understood:
        lines = ["The log seems to hold an error, in a form that was not understood.", f"  {quoted(unread)}"]
    elif findings.is_incomplete:
        lines = ["Nothing is fatal in the part of the log that could be read."]
    elif findings.contained:
        lines = ["Nothing was fatal: the server went on after each error."]
    elif findings.has_served and not has_faults:
        lines = ["The server ran, and nothing is wrong in this log."]
    else:
        lines = [
            "The log shows no error"
            + ", and no server that got as far as serving" * (not findings.has_served)
            + "."
        ]
    for each in findings.contained:
        lines += ["", f"Contained: {_heading(each)}.", *_evidence(each)]
    return lines


def as_json(cause: Cause) -> dict[str, object]:
    quotes = {"frame": cause.frame, "source": cause.source, "ending": cause.ending}
    return {
        **asdict(shortened(cause.quote)),
        "kind": cause.kind,
        "outcome": cause.outcome,
        "process": _process(cause) or None,
        "signal": cause.signal,
        "detail": cause.detail or None,
        **{name: asdict(shortened(quote)) if quote else None for name, quote in quotes.items()},
    }


def quoted(quote: Quote) -> str:
    return f"line {quote.line}: {shortened(quote).text}"


def shortened(quote: Quote) -> Quote:
    return Quote(quote.line, quote.text[:_SHOWN_LENGTH] + "..." * (len(quote.text) > _SHOWN_LENGTH))


def _heading(cause: Cause) -> str:
    signal, process = cause.signal, _process(cause)
    return cause.kind + f" ({signal})" * bool(signal) + f", in {process}" * bool(process)


def _process(cause: Cause) -> str:
    return re.sub(r"\(([^()]*pid=[^()]*)\)", r"\1", cause.process).strip(" :|")[:_SHOWN_LENGTH]


def _evidence(cause: Cause) -> list[str]:
    lines = [f"  {quoted(each)}" for each in (cause.frame, cause.source, cause.quote) if each]
    return (
        lines
        + [f"    {cause.detail}"] * bool(cause.detail)
        + ([f"  {quoted(cause.ending)}"] if cause.ending else [])
    )


def _hint(cause: Cause) -> list[str]:
    if cause.kind == "killed" and cause.signal == "SIGKILL":
        return ["  Another process or the kernel's OOM killer sent it: look at the kernel's log."]
    if cause.kind == "hang" and "is stuck" not in cause.quote.text:
        return ["  Requests waited, and no work follows. A very long step would look the same until it ends."]
    return [f"  {_HINTS[cause.kind]}"] if cause.kind in _HINTS else []
