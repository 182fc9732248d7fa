"""`explain` on a log as collectors export it. It must find the cause, or say that it cannot tell."""

import csv
import gzip
import io
import json
import random
import urllib.parse
import uuid

import pytest

from tests.overlay.test_explain_causes import DEAD, ECHO, ENGINE, SERVER, fatal, logged, start, traceback
from tests.support.logs import explain

pytestmark = pytest.mark.releases("0.26")

ERROR = """KeyError: 'a, "b"; é'"""
LOGGED = [*start(), *fatal(ERROR)]
BARE = [*start(), *traceback("<module>", ERROR)]  # with no prefix of vLLM's on its lines


def each(form):
    return lambda lines: "".join(form(at, line) + "\n" for at, line in enumerate(lines))


def table(row, **dialect):
    def write(lines):
        csv.writer(text := io.StringIO(), **dialect).writerows(
            [row(0, "Message"), *map(row, range(999), lines)]
        )
        return text.getvalue()

    return write


def time(at):
    return f"2027-01-02T09:{at // 60:02}:{at % 60:02}.{at * 7919 % 1000:03}Z"


EXPORTS = {
    "a pod and a container": each(lambda _, line: f"vllm-7d9f-x2 vllm {line}"),
    "labels in braces": each(lambda at, line: f'{time(at)} {{pod="v", ns="ml"}} {line}'),
    "a rank from Slurm": each(lambda _, line: f" 0: {line}"),
    "a stream and an epoch": each(
        lambda at, line: f"/ecs/vllm ecs/main/9f3c {1798882843000 + at * 400} {line}"
    ),
    "an id on each line": each(
        lambda at, line: f"[{uuid.UUID(int=random.Random(at).getrandbits(128))}] {line}"
    ),
    "logfmt": each(lambda at, line: f"ts={time(at)} text={json.dumps(line)} pod=v"),
    "CSV": table(lambda at, line: [time(at), "gpu-a", line]),
    "CSV with further columns": table(lambda at, line: [time(at), line, "gpu-a"], quoting=csv.QUOTE_ALL),
    "CSV from a spreadsheet": table(lambda at, line: [at, "gpu-a", line], delimiter=";"),
    "tabs": table(lambda at, line: [time(at), line], delimiter="\t"),
    "nested JSON lines": each(
        lambda at, line: json.dumps({"_source": {"at": time(at), "body": {"s": line}}})
    ),
    "an indented JSON array": lambda lines: json.dumps([{"pod": "v", "text": x} for x in lines], indent=2),
    "JSON on one line": lambda lines: json.dumps({"events": [{"at": 1, "text": x} for x in lines]}),
    "pairs in JSON": lambda lines: json.dumps({"values": [["1798882843", x] for x in lines]}),
    "a prefix within JSON": each(lambda at, line: json.dumps({"raw": f"{time(at)} stderr F {line}"})),
}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("lines", [LOGGED, BARE], ids=["logged", "bare"])
def test_the_cause_is_found(export, lines):
    report = explain(EXPORTS[export](lines))[1]
    assert (report["verdict"], report["first_cause"]["text"]) == ("fatal", ERROR)


@pytest.mark.parametrize("export", EXPORTS)
def test_a_healthy_log_stays_healthy(export):
    assert explain(EXPORTS[export](start()))[1]["verdict"] == "healthy"


def test_a_log_that_is_saved_newest_first():
    timed = [line.replace("26:53", f"27:{at:02}") for at, line in enumerate(LOGGED)][::-1]
    report = explain(EXPORTS["CSV"](timed))[1]
    cause = report["first_cause"]
    assert (report["verdict"], cause["text"]) == ("fatal", ERROR) and ERROR in timed[cause["line"] - 2]


def test_the_tracebacks_of_two_pods_are_told_apart():
    other = [*start(), *fatal("OSError: of the other pod")]
    mixed = [
        f"{pod} {line}"
        for pair in zip(LOGGED, other, strict=True)
        for pod, line in zip(("vllm-1", "vllm-2"), pair, strict=True)
    ]
    assert explain("\n".join(mixed))[1]["first_cause"]["text"] == ERROR


@pytest.mark.parametrize(
    "hide",
    [urllib.parse.quote_plus, lambda line: line.replace('"', "&quot;"), lambda line: f"<td>{line}</td>"],
    ids=["as in a URL", "as in HTML", "in a table"],
)
def test_a_log_that_is_not_understood_is_never_healthy(hide):
    log = "\n".join([*start() * 5, *map(hide, traceback("run_engine_core", ERROR))])
    assert explain(log)[1]["verdict"] == "unknown"


def test_a_log_whose_end_cannot_be_read_is_not_healthy():
    assert explain(gzip.compress("\n".join(start() * 50).encode())[:-12])[1]["verdict"] == "unknown"


def test_a_shutdown_that_was_asked_for_has_no_cause():
    asked = logged(SERVER, "INFO", "[shutdown] API server: shutdown triggered")
    cut_off = logged(SERVER, "ERROR", "A stream has failed", *traceback("stream", DEAD))
    report = explain("\n".join([*start(), *asked, *ECHO, *cut_off]))[1]
    assert (report["verdict"], report["first_cause"]) == ("healthy", None)


@pytest.mark.parametrize("before", [[], logged(ENGINE, "INFO", "[shutdown] EngineCore: trigger received")])
def test_stocks_own_word_for_a_lost_engine_is_a_death(before):
    lost = "[shutdown] MPClient: engine core exited unexpectedly; starting cleanup"
    report = explain("\n".join([*start(), *before, *logged(SERVER, "WARNING", lost), *ECHO]))[1]
    assert (report["verdict"], report["first_cause"]["text"]) == ("fatal", lost)
