"""Makes, and keeps for reuse, one uv environment for each vLLM release."""

import contextlib
import fcntl
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("OVERLAY_TEST_CACHE") or _USER_CACHE / "vllm-overlay").resolve()
AUDIO_LIBRARIES = ("soundfile", "av")
"""Without them, `verify` does not try the cases of audio."""
_TEST_REQUIREMENTS = ("pytest", "pip", "wrapt", *AUDIO_LIBRARIES)


def tested_releases() -> dict[str, str]:
    """The Python version for each release, oldest release first."""
    return {release: columns[0] for release, columns in _release_rows().items()}


def _release_rows() -> dict[str, list[str]]:
    lines = (PROJECT / "build/releases.txt").read_text().splitlines()
    return {row[0]: row[1:] for line in lines if (row := line.partition("#")[0].split())}


@functools.cache
def tool(name: str) -> str:
    """A program from build/tools.txt, installed on first use."""
    folder, wanted = CACHE / "tools", PROJECT / "build/tools.txt"
    with locked(folder):
        installed = folder / "tools.txt"
        if not installed.exists() or installed.read_text() != wanted.read_text():
            _run(sys.executable, "-m", "venv", "--clear", folder)
            _run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--requirement", wanted)
            shutil.copy(wanted, installed)
    return str(folder / "bin" / name)


def build_wheel(folder: Path) -> Path:
    """Builds through a source archive, so that no file of an earlier build gets in."""
    uv = tool("uv")
    with locked(CACHE / "wheel"):  # a build writes to the checkout
        _run(uv, "build", "--quiet", "--out-dir", folder, PROJECT)
    return next(folder.glob("*.whl"))


@contextlib.contextmanager
def environment(release: str, python_version: str, wheel: Path) -> Iterator[Path]:
    """The Python of an environment with that release and the wheel. No other run uses it meanwhile."""
    folder = CACHE / "envs" / release
    python, ready = folder / "bin/python", folder / "made-from.txt"
    requirements = (f"vllm=={release}", *_TEST_REQUIREMENTS, *_release_rows().get(release, [])[1:])
    recipe = " ".join((python_version, *requirements))
    install = (tool("uv"), "pip", "install", "--quiet", "--python", python)
    with locked(folder):
        if not (python.exists() and ready.exists() and ready.read_text() == recipe):
            print(f"Installing vLLM {release} in {folder}", flush=True)
            _run(tool("uv"), "venv", "--quiet", "--clear", "--python", find_python(python_version), folder)
            _run(*install, *requirements)
            ready.write_text(recipe)
        _run(*install, "--no-deps", "--reinstall", wheel)
        yield python


def find_python(version: str) -> str:
    """One that is installed already; else conda-forge's, given micromamba; else uv downloads one."""
    lookup = [tool("uv"), "python", "find", "--system", "--no-project", version]
    found = subprocess.run(lookup, capture_output=True, text=True, check=False)
    if found.returncode == 0:
        return found.stdout.strip()
    if not shutil.which("micromamba"):
        return version
    folder = CACHE / f"python-{version}"
    with locked(CACHE / "micromamba"):
        if not (folder / "bin/python").exists():
            channel = ("--override-channels", "--channel", "conda-forge")
            _run(
                "micromamba", "create", "--quiet", "--yes", "--prefix", folder, *channel, f"python={version}"
            )
    return str(folder / "bin/python")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


if __name__ == "__main__":
    print(tool(sys.argv[1]))
