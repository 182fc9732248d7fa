import slow_suites
from slow_suites import SUITES, Suite


def test_each_suite_names_files_that_exist():
    assert len({suite.digest() for suite in SUITES.values()}) == len(SUITES)


def test_a_suite_is_due_until_it_passes_and_again_when_its_code_changes(tmp_path, monkeypatch):
    for name in ("build/releases.txt", "record", "test.py", "code/fix.py", "code/README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    suite = Suite("test.py", ("code",))
    for name, value in {"PROJECT": tmp_path, "RECORD": tmp_path / "record", "SUITES": {"toy": suite}}.items():
        monkeypatch.setattr(slow_suites, name, value)
    assert slow_suites.due() == ["toy"]
    slow_suites.record({"toy": suite.digest()})
    (tmp_path / "code/README.md").write_text("reworded")
    assert slow_suites.due() == []
    (tmp_path / "code/fix.py").write_text("changed")
    assert slow_suites.due() == ["toy"]
