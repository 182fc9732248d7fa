"""Installs one release for as long as it is measured, and keeps the downloads to one release's worth."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from environments import AUDIO_LIBRARIES, CACHE, find_python, locked, tool

_FOLDER = CACHE / "sweep"
# With a later transformers, these releases cannot process Qwen2-VL's images, which the live tests use.
_NEED_AN_OLDER_TRANSFORMERS = ("0.24.", "0.25.", "0.27.", "0.28.")


@contextlib.contextmanager
def installed(release: str, python_version: str, wheel: Path) -> Iterator[Path]:
    environment = _FOLDER / "environment"
    python, pins = environment / "bin/python", _FOLDER / "pins.txt"
    with locked(environment):
        try:
            _uv("venv", "--clear", "--python", find_python(python_version), environment)
            limits = ["transformers<5.18"] if release.startswith(_NEED_AN_OLDER_TRANSFORMERS) else []
            requirements = "\n".join((f"vllm=={release}", "pytest", *AUDIO_LIBRARIES, *limits))
            bare = ("--no-header", "--no-annotate")
            wanted = _uv("pip", "compile", *bare, "--python", python, "-", given=requirements)
            if pins.exists() and "UV_CACHE_DIR" not in os.environ:
                _drop_downloads(set(pins.read_text().split()) - set(wanted.split()))
            pins.write_text(wanted)
            _uv("pip", "install", "--python", python, "--no-deps", "--requirement", pins, wheel)
            yield python
        finally:
            shutil.rmtree(environment, ignore_errors=True)


def _drop_downloads(pins: set[str]) -> None:
    if pins:
        _uv("cache", "clean", *(pin.partition("==")[0] for pin in pins))


def _uv(*arguments: str | Path, given: str = "") -> str:
    variables = {"UV_CACHE_DIR": str(_FOLDER / "downloads"), **os.environ}
    run = subprocess.run(
        [tool("uv"), *arguments], input=given, env=variables, capture_output=True, text=True, check=False
    )
    if run.returncode:
        raise RuntimeError(f"uv {arguments[0]} {arguments[1]} failed: {run.stderr[-1000:]}")
    return run.stdout
