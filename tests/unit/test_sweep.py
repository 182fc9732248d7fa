"""How the sweep chooses, judges and resumes. Measuring is `status` and `verify`, tested elsewhere."""

import contextlib

import pytest

import sweep
import sweep_record
from sweep_measure import Measurement
from sweep_releases import releases_to_sweep
from sweep_report import problems, render
from upstream import Comparison


def measured(release, result="fixed", state="applied", unexpected=(), outcomes=("fault", "clean"), **more):
    stock, patched = ([{"case": "one", "outcome": each, "detail": "what"}] for each in outcomes)
    proof = {"result": result, "verdict": result, "reason": "why", "unexpected": unexpected}
    proof |= {"stock": stock, "patched": patched}
    return Measurement(release, "3.12.0", {"toy": {"state": state, "reason": "why"}}, {"toy": proof}, **more)


def test_it_takes_the_last_patch_release_of_each_minor():
    official = ["0.9.2", "0.18.0", "0.19.0", "0.19.1", "0.20.2", "0.20.10", "0.21.0", "0.21.0.post1", "1.0.0"]
    expected = ["0.14.1", "0.18.1", "0.19.0", "0.19.1", "0.20.10", "0.21.0.post1", "1.0.0"]
    assert releases_to_sweep(official, tested=["0.19.0"]) == expected


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (measured("0.30.0", "STILL BROKEN"), "STILL BROKEN"),
        (measured("0.30.0", "could not run"), "could not run"),
        (measured("0.30.0", state="unrecognised"), "unrecognised"),
        (measured("0.30.0", unexpected=["one"]), "outside the declared releases"),
        (measured("0.30.0", unexpected=["one"], outcomes=("clean", "clean")), "retire the case"),
        (measured("0.30.0", upstream_problems=["passes on stock alone"]), "stock alone"),
        (measured("0.18.1", "STILL BROKEN", outcomes=("clean", "fault")), "worse than stock"),
        (measured("0.18.1", "could not run", outcomes=("clean", "error")), "worse than stock"),
        (Measurement("0.30.0", error="no wheel"), "no wheel"),
    ],
)
def test_what_fails_it(result, complaint):
    [found] = problems(result)
    assert complaint in found


@pytest.mark.parametrize(
    "result",
    [
        measured("0.30.0"),
        measured("0.30.0", "not affected"),
        measured("0.14.1", "STILL BROKEN", outcomes=("fault", "fault")),
        measured("0.14.1", "not tried", unexpected=["one"], outcomes=("not tried", "not tried")),
    ],
)
def test_what_passes_it(result):
    assert problems(result) == []


def test_the_table_hides_nothing():
    results = [
        measured("0.30.0", each)
        for each in ("fixed", "clearer error", "not tried", "not affected", "could not run", "STILL BROKEN")
    ]
    results.append(measured("0.31.0", state="failed"))
    record = {str(index): sweep_record.column(each) for index, each in enumerate(results)}
    assert "| `toy` | ● | ◐ | - | · | ? | ✗ | ! |" in render(record)


def test_the_page_shows_what_ships():
    assert sweep.PAGE.read_text(encoding="utf-8") == render(sweep_record.load())


def test_a_patch_that_is_not_verified_again_keeps_its_verdict_unless_it_has_broken():
    earlier, result = sweep_record.column(measured("0.30.0")), measured("0.30.0")
    result.proofs = {}
    assert sweep_record.column(result, earlier) == earlier and not sweep_record.column(result)["verdicts"]
    assert problems(result, ["toy"]) == [] and problems(result) == ["toy: not verified"]
    result.statuses["toy"]["state"] = "unrecognised"
    assert sweep_record.column(result, earlier)["verdicts"] == {"toy": "unrecognised"}
    assert problems(result, ["toy"]) == ["toy: unrecognised: why"]


def test_it_resumes_after_an_interruption(tmp_path, monkeypatch):
    outcomes, asked = iter(["fixed", "STILL BROKEN", KeyboardInterrupt, "fixed", "fixed"]), []

    def measure(release, *_):
        asked.append(release)
        if (outcome := next(outcomes)) is KeyboardInterrupt:
            raise outcome
        return measured(release, outcome)

    releases = ["0.30.0", "0.31.0", "0.32.0"]
    replaced = {
        "RESULTS": tmp_path,
        "PAGE": tmp_path / "page.md",
        "official_releases": lambda: releases,
        "releases_to_sweep": lambda *_: releases,
        "build_wheel": lambda folder: folder,
        "installed": lambda *_: contextlib.nullcontext(),
        "measure": measure,
        "simulate": lambda _: None,
        "run_tests": lambda arguments: asked.append(arguments[0]) or 0,
        "compare": lambda *_: Comparison({"test": None}, {"test": None}),
    }
    for name, value in replaced.items():
        monkeypatch.setattr(sweep, name, value)
    monkeypatch.setattr(sweep_record, "FILE", tmp_path / "measured.json")
    with pytest.raises(KeyboardInterrupt):
        sweep.main([])
    assert "| `toy` | ● | ✗ |\n" in sweep.PAGE.read_text()
    assert sweep.main(["--resume"]) == 0
    assert asked == [*releases, "0.31.0", "0.32.0", "--full"] and "| ● | ● | ● |" in sweep.PAGE.read_text()
