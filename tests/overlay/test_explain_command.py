"""`explain` on logs as people save them. Real crash logs are under tests/patches and tests/live."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import random
import subprocess
import tracemalloc

import pytest

from tests.support import BIN
from tests.support.installs import Environment, run
from tests.support.logs import explain, names
from vllm_overlay.discovery import discover
from vllm_overlay.logs.reading import BLOCK_BYTES, Block, LogReader
from vllm_overlay.logs.scan import scan

pytestmark = pytest.mark.releases("0.26")

ENGINE, SERVER = "(EngineCore pid=71) ", "(APIServer pid=7) "
LOGGED = "ERROR 03-14 09:26:53 [core.py:1108] "
SYMPTOM = 'timings = json.load(cached_configs)["configs_timings"]'
ERROR = "json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)"
MATCHER = (
    "[09:26:53] grammar_matcher.cc:497: Warning: The matcher has terminated after accepting the stop token"
)
CHATTER = SERVER + 'INFO:     127.0.0.1:41234 - "POST /v1/completions HTTP/1.1" 200 OK'


def traceback(error, source="step()", prefix=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "/vllm/é.py", line 3, in run',
        f"    {source}",
        error,
    ]
    return [prefix + line for line in lines]


def started(version):
    return f"{ENGINE}INFO 03-14 09:26:50 [core.py:105] Initializing a V1 LLM engine (v{version}) with config:"


ECHO = traceback("RuntimeError: Engine core initialization failed. See root cause above.", prefix=SERVER)
CRASH = [started("0.26.0"), *traceback(ERROR, SYMPTOM, ENGINE + LOGGED), *ECHO]


def saved(lines, each=str, end="\n", encoding="utf-8"):
    return "".join(each(line) + end for line in lines).encode(encoding)


def coloured(line):
    line = line.replace("(", "\x1b[0;36m(", 1).replace(") ", ")\x1b[0;0m ", 1)
    return line.replace("json.load", "\x1b[31mjson.load\x1b[0m")  # as Python 3.13 marks a call


def prefixed(prefix):
    return saved(CRASH, lambda line: prefix + line)


FORMS = {
    "plain": saved(CRASH),
    "colour": saved(CRASH, coloured),
    "colour through syslog": saved(CRASH, lambda line: coloured(line).replace("\x1b", "#033")),
    "docker -t": prefixed("2026-03-14T09:26:53.589793238Z "),
    "docker compose": prefixed("vllm-1  | 2026-03-14T09:26:53.589793238Z "),
    "kubectl --prefix": prefixed("[pod/vllm-7d9f/server] 2026-03-14T09:26:53.58+01:00 "),
    "a node's own file": prefixed("2026-03-14T09:26:53.589793238Z stderr F "),
    "journald": prefixed("Mar  4 09:26:53 gpu-3 vllm[7]: "),
    "journald with ISO dates": prefixed("2026-03-14T09:26:53+0000 gpu-3 vllm[7]: "),
    "Ray": prefixed("(RayWorkerWrapper pid=9, ip=10.0.0.2) "),
    "docker's JSON": saved(
        CRASH, lambda line: json.dumps({"log": coloured(line) + "\n", "stream": "stderr"})
    ),
    "journald's JSON": saved(CRASH, lambda line: json.dumps({"MESSAGE": list(coloured(line).encode())})),
    "JSON with other fields": saved(CRASH, lambda line: json.dumps({"at": 1, "event": line})),
    "CRLF": saved(CRASH, end="\r\n"),
    **{name: saved(CRASH, end="\r\n", encoding=name) for name in ("utf-8-sig", "cp1252", "utf-32")},
    "utf-16": saved(CRASH, end="\r\n", encoding="utf-16"),
    "utf-16-be": saved(["\ufeff" + CRASH[0], *CRASH[1:]], encoding="utf-16-be"),
    "gzip": gzip.compress(saved(CRASH)),
    "two gzips joined": gzip.compress(saved(CRASH[:2])) + gzip.compress(saved(CRASH[2:])),
    "gzip of UTF-16": gzip.compress(saved(CRASH, encoding="utf-16")),
    "bzip2": bz2.compress(saved(CRASH)),
    "xz": lzma.compress(saved(CRASH)),
    "cut off": saved(CRASH)[:-30],
    "UTF-16 cut off": saved(CRASH, encoding="utf-16")[:-31],
    "gzip cut off": gzip.compress(saved(CRASH))[:-20],
}


@pytest.mark.parametrize("form", FORMS)
def test_it_reads_a_log_however_it_was_saved(form):
    code, report = explain(FORMS[form])
    [fault] = report["faults"]
    assert (code, fault["patch"], fault["vllm"], fault["applies"]) == (0, "triton-cache", "0.26.0", True)
    assert (fault["line"], fault["text"]) == (4, SYMPTOM)
    assert report["innermost_error"] == {"line": 5, "text": ERROR}
    assert bool(report["incomplete"]) == (form == "gzip cut off")


@pytest.mark.parametrize("log", [saved(CRASH, end="\r"), saved([json.dumps({"message": "\n".join(CRASH)})])])
def test_many_lines_saved_as_one(log):
    _, report = explain(log)
    assert (report["faults"][0]["text"], report["innermost_error"]["text"]) == (SYMPTOM, ERROR)


@pytest.mark.parametrize(
    ("version", "applies"),
    [
        ("0.26.0", True),
        ("0.25.1+cu129", True),
        ("0.35.0", False),
        ("0.14.1.dev0+gb17039bcc", None),
        (None, None),
    ],
)
def test_whether_the_patch_applies(version, applies):
    error = "NotImplementedError: XPU gdn_attention does not yet support 'spec_sequence_masks'."
    [fault] = explain(saved([started(version) if version else "", error]))[1]["faults"]
    assert (fault["patch"], fault["vllm"], fault["applies"]) == ("gdn-xpu-drafts", version, applies)


def test_a_fault_belongs_to_the_version_that_ran_then():
    _, report = explain(saved([started("0.26.0"), MATCHER, *[CHATTER] * 30_000, started("0.35.0")]))
    assert (report["faults"][0]["vllm"], report["vllm"]) == ("0.26.0", "0.35.0")


def test_the_version_tells_faults_with_one_symptom_apart():
    error = "Unexpected: grammar rejected tokens [0] for request 1."
    assert "grammar-outlines" in names(saved([started("0.26.0"), error]))
    assert names(saved([started("0.35.0"), error])) == ["grammar-streaming", "request-containment"]


def test_an_opt_in_patch_says_how_to_switch_it_on():
    [fault] = explain(b"RuntimeError: the kernel does not support spec-decode and non-spec rows")[1]["faults"]
    assert "VLLM_OVERLAY_ENABLE=gdn-xpu-takeover" in fault["advice"]


def test_lmdeploys_double_free_is_told_from_vllms_warning():
    abort = "double free or corruption (!prev)"
    code, report = explain(saved([MATCHER, abort]))
    [fault] = report["faults"]
    assert (code, fault["patch"], fault["line"]) == (0, None, 2) and "LMDeploy 0.12.2" in fault["advice"]
    assert names(saved([started("0.19.0"), MATCHER, abort])) == ["grammar-termination"]
    assert names(saved([abort, MATCHER])) == ["grammar-termination"]
    assert names(saved([abort])) == []


OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."
LINK = "During handling of the above exception, another exception occurred:"
DEAD = traceback("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.", prefix=SERVER)
UNKNOWN = {
    "an echo follows": [*traceback(OUT_OF_MEMORY, prefix=ENGINE), *ECHO],
    "megabytes of echoes follow": [*traceback(OUT_OF_MEMORY, prefix=ENGINE), *DEAD * 10_000],
    "megabytes of chatter follow": [*traceback(OUT_OF_MEMORY), *[CHATTER] * 150_000],
    "a chain": [*traceback(OUT_OF_MEMORY), "", LINK, "", *traceback("ValueError: while cleaning up")],
    "an earlier error was survived": [*traceback("ValueError: bad request"), *traceback(OUT_OF_MEMORY)],
    "interleaved": [
        line for pair in zip(ECHO, traceback(OUT_OF_MEMORY, prefix=ENGINE), strict=True) for line in pair
    ],
    "the start is missing": traceback(OUT_OF_MEMORY)[1:],
}


@pytest.mark.parametrize("shape", UNKNOWN)
def test_with_no_match_it_shows_the_innermost_error(shape):
    code, report = explain(saved(UNKNOWN[shape]))
    assert (code, report["faults"], report["innermost_error"]["text"]) == (1, [], OUT_OF_MEMORY)
    assert UNKNOWN[shape][report["innermost_error"]["line"] - 1].endswith(OUT_OF_MEMORY)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (traceback(OUT_OF_MEMORY)[:3], 'cut off after) File "/vllm/é.py", line 3'),
        (["Fatal Python error: Segmentation fault", '  File "/a.py", line 3 in run', *ECHO], "Segmentation"),
        ([LOGGED + "the model is too large", CHATTER], "the model is too large"),
    ],
)
def test_a_death_without_an_exception(lines, expected):
    assert expected in explain(saved(lines))[1]["innermost_error"]["text"]


@pytest.mark.parametrize("log", [b"", saved([CHATTER]), random.Random(0).randbytes(5000)])
def test_a_log_with_nothing_in_it(log):
    code, report = explain(log)
    assert (code, report["faults"], report["innermost_error"]) == (1, [], None)


@pytest.mark.parametrize("filler", [b"\n", b"x"])
@pytest.mark.parametrize("before_the_edge", [1, 20, len(SYMPTOM)])
def test_a_symptom_on_the_edge_of_a_block(filler, before_the_edge):
    log = filler * (BLOCK_BYTES - before_the_edge) + SYMPTOM.encode() + b"y" * 10
    found = scan(LogReader(io.BytesIO(log)).blocks(), [SYMPTOM]).last[SYMPTOM].quote
    assert SYMPTOM in found.text and found.line == log.count(b"\n") + 1


SPELLINGS = {
    "text": str,
    "JSON": lambda line: json.dumps({"log": line}).replace("'", r"\u0027"),
    "journald": lambda line: json.dumps({"MESSAGE": list(line.encode())}, separators=(",", ":")),
    "syslog": lambda line: line.replace("\x1b", "#033"),
    "repr": lambda line: line.replace("\x1b", r"\x1b"),
    "cat -v": lambda line: line.replace("\x1b", "^["),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_symptom_is_found_at_any_offset_and_with_colour_anywhere_in_it(spelling):
    symptoms = [each for patch in discover().patches.values() for each in patch.symptoms]
    chooser, blocks, planted = random.Random(0), [], {}
    for first_line, symptom in zip(itertools.count(1, 3), symptoms * 8):
        cut, code = chooser.randrange(len(symptom)), chooser.choice(["", "\x1b[1;35m", "\x1b[m\x1b[K"])
        line = "-" * chooser.randrange(8) + symptom[:cut] + code + symptom[cut:]
        blocks.append(Block(first_line, saved([CHATTER, line, CHATTER], SPELLINGS[spelling])))
        planted.setdefault(symptom, []).append(first_line + 1)
    findings = scan(blocks, symptoms)
    assert findings.first_line == {symptom: lines[0] for symptom, lines in planted.items()}
    last_lines = {symptom: sighting.quote.line for symptom, sighting in findings.last.items()}
    assert last_lines == {symptom: lines[-1] for symptom, lines in planted.items()}


def test_a_line_that_differs_in_a_number_is_no_match_and_hides_none():
    lines = ["the device gave error 4012", "the device gave error 4013"]
    blocks = [Block(1, saved(lines)), Block(3, saved(lines * 2)), Block(7, saved(lines[1:]))]
    findings = scan(blocks, [lines[0], "the device gave error 4014"])
    assert {symptom: each.quote.line for symptom, each in findings.last.items()} == {lines[0]: 5}


@pytest.mark.parametrize("broken", ['{"MESSAGE":[27,91', '{"MESSAGE":[999]}', '{"MESSAGE":["a","b"]}'])
def test_a_damaged_journald_record_hides_no_other(broken):
    [fault] = explain(saved([broken]) + FORMS["journald's JSON"])[1]["faults"]
    assert (fault["line"], fault["text"], fault["vllm"]) == (5, SYMPTOM, "0.26.0")


def test_memory_does_not_grow_with_the_log():
    log = gzip.compress(b"x" * (4 << 20)) * 40 + gzip.compress(SYMPTOM.encode())
    tracemalloc.start()
    findings = scan(LogReader(io.BytesIO(log)).blocks(), [SYMPTOM])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert SYMPTOM in findings.last and peak < 20 << 20


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_log_text_is_printed_as_text(tmp_path, encoding):
    error = "ValueError: [bold]é[/] \x1b]0;title\x07 \x9b2J \u202e {0} LLVM ERROR: x"
    (tmp_path / "log").write_bytes(saved(traceback(error)))
    shown = run(BIN / "vllm-overlay", "explain", tmp_path / "log", PYTHONIOENCODING=encoding).stdout
    assert shown.count(r"[/] \x1b]0;title\x07 \x9b2J \u202e {0} LLVM") == 2
    assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("missing", "No such file"),
        (".", "Is a directory"),
        ("log.zip", "zip format"),
        ("wide.log", "UTF-16 without a byte order mark"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, name, why):
    (tmp_path / "wide.log").write_bytes(saved(CRASH, encoding="utf-16-le"))
    (tmp_path / "log.zip").write_bytes(b"PK\x03\x04 and so on")
    result = run(BIN / "vllm-overlay", "explain", name, cwd=tmp_path, check=False)
    assert result.returncode == 2 and f"cannot read {name}" in result.stderr and why in result.stderr


def test_it_needs_no_vllm(tmp_path):
    python = Environment(tmp_path, with_vllm=False, with_overlay=True).python
    result = subprocess.run(
        [python, "-m", "vllm_overlay", "explain"], input=FORMS["gzip"], capture_output=True
    )
    assert result.returncode == 0 and b"It applies to the log's vLLM 0.26.0" in result.stdout
