"""The manual's patches verify as written, and so does a private one that was written for 0.2.1."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support import BIN, PROJECT
from tests.support.installs import SITE_PACKAGES, Environment, run


def from_the_manual(folder):
    write_files_of("writing-a-patch.md", folder)


def write_files_of(page, folder):
    page = (PROJECT / "docs" / page).read_text()
    for name, content in re.findall(r"^`([\w/.]+)`\n```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def written_for_0_2_1(folder):
    """Its files must never change."""
    shutil.copytree(Path(__file__).with_name("written_for_0_2_1"), folder)


@pytest.mark.releases("0.19")
@pytest.mark.parametrize("write", [from_the_manual, written_for_0_2_1])
def test_the_package_is_fixed(tmp_path, write):
    write(tmp_path / "acme")
    environment = Environment(tmp_path / "venv", with_vllm=True, with_overlay=True)
    environment.uv_install(tmp_path / "acme")
    report = json.loads(run(environment.python, "-m", "vllm_overlay", "verify", "--json", "acme").stdout)
    assert [(each["name"], each["result"]) for each in report["patches"]] == [("zero-divisor", "fixed")]


@pytest.mark.releases("newest")
def test_the_guides_built_in_patch_is_fixed(tmp_path):
    package = shutil.copytree(SITE_PACKAGES / "vllm_overlay_patches", tmp_path / "vllm_overlay_patches")
    (folder := package / "requests/unlucky_seed").mkdir()
    write_files_of("adding-a-patch.md", folder)
    command = (BIN / "vllm-overlay", "verify", "--json", "unlucky-seed")
    report = json.loads(run(*command, PYTHONPATH=str(tmp_path)).stdout)
    assert [(each["name"], each["result"]) for each in report["patches"]] == [("unlucky-seed", "fixed")]
