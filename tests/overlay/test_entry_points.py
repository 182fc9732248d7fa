import importlib.metadata
import shutil

import pytest

from tests.support.packages import write_distribution
from vllm_overlay.entry_points import entry_points


@pytest.mark.parametrize("group", ["vllm_overlay.patches", "vllm.general_plugins", "console_scripts"])
@pytest.mark.parametrize("zipped", [False, True])
def test_it_finds_what_the_standard_library_does(tmp_path, monkeypatch, group, zipped):
    for name in ("shadowed", "first"):
        write_distribution(tmp_path / name, **{name: "acme"})
        archive = shutil.make_archive(tmp_path / name, "zip", tmp_path / name)
        monkeypatch.syspath_prepend(archive if zipped else tmp_path / name)
    monkeypatch.syspath_prepend(tmp_path / "missing")
    expected = sorted((entry.name, entry.value) for entry in importlib.metadata.entry_points(group=group))
    assert expected and sorted((entry.name, entry.value) for entry in entry_points(group)) == expected
