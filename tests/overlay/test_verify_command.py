"""The verdicts, on toy patches. The real ones are verified under tests/patches."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import BIN
from tests.support.installs import run
from tests.support.packages import SHOP, write_distribution, write_modules

pytestmark = pytest.mark.releases("0.20")

TOYS = """
import os, signal, time
from vllm_overlay import Case, ClearerError, Fault, Hook, NotTried, Patch

def patched():
    import shop
    return shop.LIMIT == 4

def fault_if(condition):
    if condition:
        raise Fault("the till overflows")

def on_stock(action):
    return lambda: patched() or action()

def look_around():
    fault_if(os.environ["CUDA_VISIBLE_DEVICES"] or os.environ["HF_HUB_OFFLINE"] != "1")
    fault_if(os.environ["VLLM_CACHE_ROOT"] == "/the/servers/cache")

def hang():
    with open(os.environ["PID_FILE"], "a") as file:
        print(os.getpid(), file=file)
    time.sleep(300)

def preloaded(*steps):
    return lambda: fault_if(__import__("preloads").steps != list(steps))

def raising(error):
    def run():
        raise error
    return run

def repaired():
    fault_if(not patched())

def only_clearer():
    repaired()
    raise ClearerError("the till is full")

UNTRIED = Case("another", raising(NotTried("there is no till")))

def toy(name, run, family="toys", fix=lambda target: target.replace("LIMIT", 4), more=(), control=None,
        fails_on=None, **declared):
    cases = run and [Case("the case", run, "a cardboard GPU", control, fails_on), *more]
    hooks = [Hook("shop", fix)]
    return Patch(name=name, family=family, summary="-", hooks=hooks, reproduction=cases, **declared)

PATCH = [
    toy("repaired", lambda: fault_if(not patched())),
    toy("optional", lambda: fault_if(not hasattr(__import__("shop"), "EXTRA")), opt_in=True,
        fix=lambda target: target.add("EXTRA", 1)),
    toy("sandboxed", look_around),
    toy("useless", lambda: fault_if(True)),
    toy("harmful", lambda: fault_if(patched())),
    toy("other-error", on_stock(lambda: 1 / 0)),
    toy("failed-assertion", on_stock(lambda: exec("assert False"))),
    toy("crashes", on_stock(lambda: os.kill(os.getpid(), signal.SIGKILL))),
    toy("exits-early", on_stock(lambda: os._exit(0))),
    toy("unproven", None),
    toy("bad-preload", look_around, preload="no_such_module:prepare"),
    toy("first-preload", preloaded("shared", "first"), preload="preloads:first"),
    toy("second-preload", preloaded("shared", "second"), preload="preloads:second"),
    toy("dotted-preload", preloaded("first"), preload="preloads.first"),
    toy("clearer", only_clearer),
    toy("partly-clearer", repaired, more=[Case("another", only_clearer)]),
    toy("newly-failing", lambda: patched() and only_clearer()),
    toy("feature", repaired, kind="feature"),
    toy("untried", UNTRIED.run),
    toy("partly-tried", repaired, more=[UNTRIED], control=lambda: None),
    toy("broken-rig", repaired, control=lambda: 1 / 0),
    toy("always-at-fault", repaired, control=repaired),
    toy("harms-the-healthy", repaired, control=lambda: fault_if(patched())),
    toy("undeclared", repaired, fails_on="0.14"),
    toy("leaning", lambda: fault_if(not hasattr(__import__("shop"), "EXTRA"))),
    toy("hangs", hang, family="slow"),
]
"""
PRELOADS = """
steps = []
before_preloads, first, second = (lambda s=s: steps.append(s) for s in ("shared", "first", "second"))
"""


@pytest.fixture(scope="module")
def toys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toys")
    write_modules(folder, toys=TOYS, shop=SHOP, preloads=PRELOADS)
    write_distribution(folder, toys="toys", unloadable="no_such_module")
    return {"PYTHONPATH": str(folder), "PID_FILE": str(folder / "pids")}


def verify(*arguments, **variables):
    return run(BIN / "vllm-overlay", "verify", *arguments, check=False, **variables)


@pytest.fixture(scope="module")
def report(toys):
    result = verify(
        "--json", "toys", "unloadable", CUDA_VISIBLE_DEVICES="0", VLLM_CACHE_ROOT="/the/servers/cache", **toys
    )
    assert result.returncode == 1
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def verdicts(report):
    return {patch["name"]: patch for patch in report["patches"]}


@pytest.mark.parametrize(
    ("name", "result", "reason"),
    [
        ("repaired", "fixed", "stock fails 1 of 1"),
        ("optional", "fixed", "stock fails 1 of 1"),
        ("sandboxed", "not affected", "stock fails 0 of 1"),
        ("useless", "STILL BROKEN", "the till overflows"),
        ("harmful", "STILL BROKEN", "the till overflows"),
        ("other-error", "could not run", "ZeroDivisionError"),
        ("failed-assertion", "could not run", "AssertionError"),
        ("crashes", "could not run", "killed"),
        ("exits-early", "could not run", "exited early"),
        ("unproven", "could not run", "no reproduction"),
        ("bad-preload", "could not run", "no_such_module"),
        ("first-preload", "not affected", "stock fails 0 of 1"),
        ("second-preload", "not affected", "stock fails 0 of 1"),
        ("dotted-preload", "not affected", "stock fails 0 of 1"),
        ("newly-failing", "STILL BROKEN", "stock serves it"),
        ("broken-rig", "could not run", "healthy control fails: ZeroDivisionError"),
        ("always-at-fault", "could not run", "stock, the case: its healthy control fails"),
        ("harms-the-healthy", "STILL BROKEN", "healthy control fails"),
        ("leaning", "STILL BROKEN", "the till overflows"),  # on an opt-in patch that is off
        ("unloadable", "could not run", "no_such_module"),
    ],
)
def test_verdict(verdicts, name, result, reason):
    assert verdicts[name]["result"] == result and reason in verdicts[name]["reason"]


@pytest.mark.parametrize(
    ("name", "verdict", "reason"),
    [
        ("repaired", "fixed", "patched none"),
        ("clearer", "clearer error", "they end in a clear error"),
        ("partly-clearer", "fixed", "only a clearer error in 1 of them"),
        ("feature", "works", "a feature"),
        ("untried", "not tried", "there is no till"),
        ("partly-tried", "fixed", "1 of 1 cases, patched none; 1 not tried"),
    ],
)
def test_the_result_is_the_true_verdict(verdicts, name, verdict, reason):
    proof = verdicts[name]
    assert proof["result"] == proof["verdict"] == verdict and reason in proof["reason"]


def test_cases_that_were_not_tried_are_counted(report, verdicts):
    seen = [
        (each["outcome"], each["finding"], each["controlled"]) for each in verdicts["partly-tried"]["stock"]
    ]
    assert seen == [("fault", "fault", True), ("not tried", "not tried", False)]
    assert report["summary"]["not_tried"] == 2 and report["summary"]["verdicts"]["not tried"] == 1


def test_a_case_that_contradicts_its_releases_is_named(verdicts):
    unexpected = [verdicts[name]["unexpected"] for name in ("repaired", "sandboxed", "untried", "undeclared")]
    assert unexpected == [[], ["the case"], ["the case"], ["the case"]]


def test_the_table_progress_and_notes(toys):
    result = verify("Repaired,optional", "sandboxed", "untried", "--verbose", **toys)
    assert result.returncode == 0
    assert [line.split()[:2] for line in result.stdout.splitlines()[3:6]] == [
        ["repaired", "fixed"],
        ["optional", "fixed"],
        ["sandboxed", "not"],
    ]
    assert result.stdout.endswith("2 fixed, 1 not affected, 1 not tried. Cases: 4, of which 1 not tried.\n")
    assert "cardboard" not in verify("repaired", **toys).stdout
    assert "Not tried for untried (the case): there is no till." in result.stdout
    assert "Faked for repaired: a cardboard GPU." in result.stdout and "optional is opt-in" in result.stdout
    assert "repaired, stock: the case" in result.stderr and "repaired, patched: the case" in result.stderr


def test_a_patch_that_the_user_switched_off_is_still_broken(toys):
    result = verify("repaired", VLLM_OVERLAY_DISABLE="toys,slow", **toys)
    assert result.returncode == 1 and "STILL BROKEN" in result.stdout
    assert "VLLM_OVERLAY_DISABLE names toys" in result.stdout


def test_an_unknown_name_is_refused_with_the_nearest():
    result = verify("sampler-limit")
    assert result.returncode == 2 and "nearest is 'sampler-limits'" in result.stderr


def test_a_case_that_hangs_is_cut_off(toys, tmp_path):
    code = (
        "import toys; from vllm_overlay.proof.runner import verify;"
        "print(verify(toys.PATCH[-1:], seconds_per_case=0.5).proofs[0].reason)"
    )
    result = run(sys.executable, "-c", code, **toys | {"PID_FILE": str(tmp_path / "pids")})
    assert "did not finish in 0.5 s" in result.stdout


@pytest.mark.parametrize(
    ("interruption", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGHUP, 129)]
)
def test_an_interrupted_run_leaves_no_process_and_no_file(toys, tmp_path, interruption, status):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    pids.touch()
    variables = os.environ | toys | {"PID_FILE": str(pids), "TMPDIR": str(scratch)}
    command = [BIN / "vllm-overlay", "verify", "hangs"]
    # A test run in the background may have the signal ignored, and would pass that on.
    with subprocess.Popen(
        command, env=variables, preexec_fn=lambda: signal.signal(interruption, signal.SIG_DFL)
    ) as process:
        for _ in range(3000):
            if len(pids.read_text().split()) == 2:
                break
            time.sleep(0.1)
        cases = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
        process.send_signal(interruption)
    _, alive = psutil.wait_procs(cases, timeout=3)
    assert process.returncode == status and len(cases) == 2
    assert all(case.status() == psutil.STATUS_ZOMBIE for case in alive) and not list(scratch.iterdir())
