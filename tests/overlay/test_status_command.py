import importlib.metadata
import json
import platform
import sys

import pytest

from tests.support import BIN, RELEASE
from tests.support.installs import WHEEL, Environment, run
from tests.support.packages import SHOP, write_distribution, write_modules
from vllm_overlay.versions import among

ONE_RELEASE = pytest.mark.releases("0.19")
TROUBLED = """
from vllm_overlay import Hook, Patch
print("a declaration that prints")
PATCH = [
    Patch(name="moved", summary="-", hooks=[Hook("shop", lambda target: target.get("[bold]gone\\x1b[2J"))]),
    Patch(name="elsewhere", summary="-", hooks=[Hook("needs_a_device", "unused:fix")]),
]
"""


def test_json_names_the_versions_the_route_and_each_state():
    result = run(BIN / "vllm-overlay", "status", "--json", "--check")
    report = json.loads(result.stdout)
    assert result.stderr.startswith("importing vLLM\n") and "importing vllm.v1." in result.stderr
    assert (report["vllm"], report["python"], report["route"]) == (RELEASE, platform.python_version(), "pth")
    for library in ("torch", "triton", "xgrammar"):
        assert report[library].startswith(importlib.metadata.version(library))
    states = {patch["name"]: patch["state"] for patch in report["patches"]}
    assert states["sampler-limits"] == "applied"
    assert states["grammar-termination"] == ("not-needed" if among(RELEASE, "0.35-") else "applied")
    assert all(patch["reason"] for patch in report["patches"])


@ONE_RELEASE
def test_check_fails_on_an_unrecognised_patch_and_the_table_says_why(tmp_path):
    write_modules(tmp_path, troubled=TROUBLED, shop=SHOP, needs_a_device="raise OSError('no driver')")
    write_distribution(tmp_path, troubled="troubled")
    command = (sys.executable, "-m", "vllm_overlay", "status", "--check")
    result = run(*command, check=False, PYTHONPATH=str(tmp_path), VLLM_OVERLAY_STRICT="1")
    rows = {line.split()[0]: line.split(None, 2)[1:] for line in result.stdout.splitlines()[4:]}
    assert result.returncode == 1 and result.stdout.startswith("vllm-overlay ")
    assert rows["moved"] == ["unrecognised", r"shop has no [bold]gone\x1b[2J"]
    assert rows["elsewhere"] == ["waiting", "needs_a_device cannot be imported here: OSError: no driver"]


@ONE_RELEASE
@pytest.mark.parametrize(("flags", "exit_code"), [([], 0), (["--check"], 1)])
def test_switched_off(flags, exit_code):
    result = run(BIN / "vllm-overlay", "status", *flags, check=False, VLLM_OVERLAY="0")
    assert result.returncode == exit_code and "not active: VLLM_OVERLAY is off" in result.stdout


@ONE_RELEASE
def test_without_vllm_each_command_says_so_in_one_line(tmp_path):
    environment = Environment(tmp_path / "venv", with_vllm=False)
    environment.uv_install("--no-deps", WHEEL)
    (tmp_path / "vllm").mkdir()  # a folder of that name is not vLLM
    overlay = (environment.python, "-m", "vllm_overlay")
    for arguments, exit_code in ((["status"], 0), (["status", "--check"], 1), (["verify"], 1)):
        result = run(*overlay, *arguments, check=False, cwd=tmp_path)
        (line,) = (result.stdout + result.stderr).splitlines()
        assert result.returncode == exit_code and "vLLM is not installed" in line
    report = json.loads(run(*overlay, "status", "--json").stdout)
    assert (report["vllm"], report["patches"]) == (None, [])


@ONE_RELEASE
def test_a_vllm_that_cannot_be_imported(tmp_path):
    write_modules(tmp_path, torch="raise ImportError('libcudart is missing')")
    for command in ("status", "verify"):
        result = run(BIN / "vllm-overlay", command, check=False, PYTHONPATH=str(tmp_path))
        assert result.returncode == 1 and "cannot be imported: ImportError: libcudart" in result.stdout


@pytest.mark.releases("newest")
def test_a_warning_stays_out_of_a_piped_vllm_command():
    result = run(BIN / "vllm", "--version", VLLM_OVERLAY_DISABLE="gramar", VLLM_TARGET_DEVICE="cpu")
    assert RELEASE in result.stdout and "overlay" not in result.stdout
    assert result.stderr.count("the nearest is 'grammar'") == 1
