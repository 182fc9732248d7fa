"""Throwaway Python environments, with or without this release's vLLM."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

SITE_PACKAGES = Path(sysconfig.get_path("purelib"))
WHEEL = os.environ.get("OVERLAY_TEST_WHEEL")
UV = os.environ.get("OVERLAY_TEST_UV")


def run(*command, check=True, cwd="/", **variables):
    result = subprocess.run(
        command, env=os.environ | variables, cwd=cwd, capture_output=True, text=True, timeout=1800
    )
    assert not check or result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


class Environment:
    """Links to this environment's packages instead of copying them."""

    def __init__(self, folder, with_vllm, with_overlay=False):
        self.folder = folder
        self.python = folder / "bin/python"
        self.site_packages = folder / SITE_PACKAGES.relative_to(sys.prefix)
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        for entry in SITE_PACKAGES.iterdir():
            wanted = with_overlay if entry.name.startswith("vllm_overlay") else with_vllm
            if wanted and not entry.name.startswith(("_virtualenv", "__pycache__")):
                (self.site_packages / entry.name).symlink_to(entry)

    def pip(self, *arguments):
        return run(sys.executable, "-m", "pip", "--python", self.python, *arguments)

    def uv_install(self, *arguments):
        return run(UV, "pip", "install", "--python", self.python, *arguments)

    def evaluate(self, code, **variables):
        return run(self.python, "-c", code, **variables).stdout.strip()

    def files(self):
        """Every file that is the environment's own, with its content."""
        return {
            Path(folder, name): Path(folder, name).read_bytes()
            for folder, _, names in os.walk(self.folder)
            for name in names
            if not Path(folder, name).is_symlink()
        }
