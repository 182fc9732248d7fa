"""Which releases the sweep covers."""

import re
import runpy
import subprocess
from collections.abc import Iterable

from environments import PROJECT, tool

FIRST_SUPPORTED: str = runpy.run_path(str(PROJECT / "overlay/vllm_overlay/versions.py"))["OLDEST_SUPPORTED"]
OLDER = ("0.14.1", "0.18.1")  # what Intel's images, and others, are built on


def order(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)))


def official_releases() -> list[str]:
    """Oldest first, from whichever index pip is set to use."""
    command = [tool("pip"), "index", "versions", "--ignore-requires-python", "vllm"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    listed = re.search(r"^Available versions: (.+)", answer.stdout, re.MULTILINE)
    if listed is None:
        raise SystemExit(f"The package index did not list vLLM's releases:\n{answer.stderr}")
    return sorted(listed[1].split(", "), key=order)


def releases_to_sweep(official: Iterable[str], tested: Iterable[str]) -> list[str]:
    supported = sorted((each for each in official if order(each) >= order(FIRST_SUPPORTED)), key=order)
    last_of_each_minor = {order(release)[:2]: release for release in supported}
    return sorted({*OLDER, *tested, *last_of_each_minor.values()}, key=order)
