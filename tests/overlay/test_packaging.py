"""The ways to install, none of which may disturb vLLM."""

import base64
import hashlib
import importlib.metadata
import json
import shutil
from pathlib import Path

import pytest

from tests.support import PROJECT
from tests.support.installs import WHEEL, Environment, run

pytestmark = pytest.mark.releases("0.26")  # on the oldest supported Python

WHAT_IS_ACTIVE = """
import sys
route = sys.modules["vllm_overlay_watcher"].route
import vllm_overlay
print(route, *(status.name for status in vllm_overlay.patch_statuses()))
"""


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    shutil.copytree(PROJECT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "--message", "Snapshot"]):
        run("git", *step, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["path", "wheel", "git", "editable"])
def test_pip_installs_it_and_takes_all_of_it_away_again(checkout, tmp_path, source):
    environment = Environment(tmp_path / "venv", with_vllm=False)
    before, scripts = environment.files(), sorted((checkout / "build").iterdir())
    arguments = {
        "path": [checkout],
        "wheel": [WHEEL],
        "git": [f"git+file://{checkout}"],
        "editable": ["-e", checkout],
    }
    environment.pip("install", "--no-deps", *arguments[source])
    route, *patches = environment.evaluate(WHAT_IS_ACTIVE).split()
    assert route == "pth" and {"grammar-termination", "sampler-limits"} <= set(patches)
    assert run(environment.folder / "bin/vllm-overlay", "--version").stdout.startswith("vllm-overlay ")
    assert sorted((checkout / "build").iterdir()) == scripts
    environment.pip("uninstall", "--yes", "vllm-overlay")
    assert environment.files() == before
    assert not list(environment.folder.rglob("*overlay*"))


@pytest.mark.parametrize("version", ["0.14.1.dev0+gb17039bcc.d20260311", "0.25.1+cu129", "9.0.0"])
def test_pip_leaves_an_installed_vendor_build_as_it_is(tmp_path, version):
    environment = Environment(tmp_path / "venv", with_vllm=False)
    info = environment.site_packages / f"vllm-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
    plan = environment.pip("install", "--no-index", "--dry-run", "--quiet", "--report", "-", WHEEL)
    assert [each["metadata"]["name"] for each in json.loads(plan.stdout)["install"]] == ["vllm-overlay"]


def test_the_wheel_fits_in_a_configmap():
    """docs/containers.md has that route to a pod, and Kubernetes allows 1 MiB."""
    assert Path(WHEEL).stat().st_size < 1 << 20


def test_it_brings_vllm_and_nothing_else():
    assert importlib.metadata.requires("vllm-overlay") == ["vllm>=0.14"]


@pytest.mark.parametrize("distribution", ["vllm", "xgrammar", "triton"])
def test_no_installed_file_has_changed(distribution):
    """This environment has run the overlay, in servers too, by the time this test does."""
    sources = [file for file in importlib.metadata.files(distribution) if file.suffix == ".py" and file.hash]
    assert sources
    for file in sources:
        digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest()).decode()
        assert digest.rstrip("=") == file.hash.value, file
