"""The kinds of first cause, in logs that are written here."""

import json
import textwrap

import pytest

from tests.support import BIN
from tests.support.installs import run
from tests.support.logs import explain

pytestmark = pytest.mark.releases("0.26")

SERVER, ENGINE, WORKER = "(APIServer pid=7) ", "(EngineCore pid=71) ", "(Worker_TP1 pid=93) "


def logged(process, level, *lines):
    return [f"{process}{level} 03-14 09:26:53 [core.py:1108] {line}" for line in lines]


def traceback(outermost, error, source="self.step()"):
    return [
        "Traceback (most recent call last):",
        f'  File "/opt/venv/lib/python3.12/site-packages/vllm/v1/engine/core.py", line 9, in {outermost}',
        "    engine.run()",
        '  File "/opt/venv/lib/python3.12/site-packages/vllm/v1/core/block_pool.py", line 3, in touch',
        f"    {source}",
        error,
    ]


def statistics(speed, waiting):
    rates = f"Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: {speed} tokens/s"
    return logged(SERVER, "INFO", f"Engine 000: {rates}, Running: 0 reqs, Waiting: {waiting} reqs, GPU KV")


def start(configuration="speculative_config=None", in_force=None):
    return [
        *logged(ENGINE, "INFO", f"Initializing a V1 LLM engine (v0.26.0) with config: {configuration}"),
        *logged(SERVER, "INFO", *[f"vllm-overlay 0.6.0, patches in force: {in_force}"] * bool(in_force)),
        SERVER + "INFO:     Application startup complete.",
        *WORK,
    ]


def fatal(*arguments):
    lead = "EngineCore encountered a fatal error."
    return [*logged(ENGINE, "ERROR", lead, *traceback("run_engine_core", *arguments)), *ECHO]


def in_a_worker(error):
    return logged(WORKER, "ERROR", "WorkerProc hit an exception.", *traceback("worker_busy_loop", error))


WORK = statistics(41.5, 0) * 2
DEAD = "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue."
ECHO = logged(SERVER, "ERROR", "AsyncLLM output_handler failed.", *traceback("output_handler", DEAD))
REPLAYED = logged(
    ENGINE,
    "ERROR",
    "vllm-overlay: the engine replays its requests after a fault",
    *traceback("step", "KeyError: 'a request'"),
)
NO_MEMORY = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 96.00 MiB on the second device"
GONE = "Worker proc VllmWorker-1 died unexpectedly (exit code: -11), shutting down executor."
COLLECTIVE = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType=ALLREDUCE)"
LOGS = {
    "assertion": (fatal("AssertionError", "assert block.ref_cnt > 0"), "fatal", "assert block.ref_cnt > 0"),
    "out of memory": (
        [*in_a_worker(NO_MEMORY), *fatal("RuntimeError: Worker failed with error 'see above'")],
        "fatal",
        NO_MEMORY,
    ),
    "killed": ([*logged(ENGINE, "ERROR", GONE), *fatal("RuntimeError: cancelled")], "fatal", GONE),
    "timeout": (fatal("TimeoutError: RPC call to sample_tokens timed out."), "fatal", "to sample_tokens"),
    "collective timeout": ([f"[rank1]:[E314 09:26:53] {COLLECTIVE}", *ECHO], "fatal", "OpType=ALLREDUCE"),
    "hang": (statistics(0.0, 12), "hang", "Waiting: 12 reqs"),
    "exception": ([*REPLAYED, *WORK, *fatal("OSError: the last straw")], "fatal", "the last straw"),
    "unexplained death": (ECHO, "fatal", "EngineDeadError"),
}
PASTED = {
    "as saved": lambda line: [line],
    "from a browser": lambda line: [line.replace(" ", "\N{NO-BREAK SPACE}")],
    "from a terminal": lambda line: [line[at : at + 80] for at in range(0, len(line), 80)],
    "from a mail": lambda line: textwrap.wrap(line, 100),
}


def explained(*lines):
    return explain("\n".join(lines) + "\n")[1]


@pytest.mark.parametrize("pasted", PASTED)
@pytest.mark.parametrize("kind", LOGS)
def test_the_first_cause_of_an_unknown_fault(kind, pasted):
    lines, verdict, quote = LOGS[kind]
    found = explained(*(part for line in (*start(), *lines) for part in PASTED[pasted](line)))
    cause = found["first_cause"]
    assert (found["verdict"], cause["kind"], found["faults"]) == (verdict, kind, [])
    assert quote in (cause["source"] if kind == "assertion" else cause)["text"]
    assert [each["text"] for each in found["contained"]] == ["KeyError: 'a request'"] * (kind == "exception")


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ([*statistics(0.0, 0), *logged(SERVER, "INFO", "Shutting down")], "healthy"),
        ([*statistics(0.0, 3), *WORK], "healthy"),
        (logged(SERVER, "INFO", f"Received request cmpl-1: prompt: 'LLVM ERROR: {GONE}'"), "healthy"),
        ([*REPLAYED, *WORK], "contained"),
        ([*in_a_worker(NO_MEMORY), *WORK], "contained"),
        (in_a_worker(NO_MEMORY), "unknown"),
    ],
)
def test_what_was_not_fatal(lines, verdict):
    found = explained(*start(), *lines)
    assert (found["verdict"], found["faults"]) == (verdict, [])


def test_nothing_is_wrong_where_a_patch_has_dealt_with_its_fault(tmp_path):
    refusal = logged(SERVER, "WARNING", "Too many allowed token IDs: 1025.")
    (tmp_path / "log").write_text("\n".join([*start(in_force="sampler-limits"), *refusal, *WORK]))
    assert "nothing is wrong" in run(BIN / "vllm-overlay", "explain", tmp_path / "log", check=False).stdout
    assert [each["name"] for each in explained(*start(), *refusal)["faults"]] == ["sampler-limits"]


@pytest.mark.parametrize("drafts", ["None", "SpeculativeConfig(method='mtp')"])
def test_a_fault_is_named_only_if_the_configuration_can_meet_it(drafts):
    symptom = logged(ENGINE, "ERROR", "Unexpected: grammar rejected tokens [5] for request 1.")
    faults = explained(*start(f"speculative_config={drafts}"), *symptom)["faults"]
    assert ("grammar-drafts" in [each["name"] for each in faults]) == (drafts != "None")


@pytest.mark.parametrize(
    ("report", "why"),
    [('{"vllm_overlay_report": 2}', "needs a later"), ('{"vllm_overlay_report": 1, "ki', "cut off")],
)
def test_a_report_that_cannot_be_read_is_refused(report, why, tmp_path):
    (tmp_path / "report.json").write_text(report)
    result = run(BIN / "vllm-overlay", "explain", "--json", tmp_path / "report.json", check=False)
    assert result.returncode == 2 and why in json.loads(result.stdout)["error"]
