"""Reads one group of entry points.

importlib.metadata.entry_points parses those of every distribution, which adds 1% to `import vllm`.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, EntryPoint


def entry_points(group: str) -> Iterator[EntryPoint]:
    """Where a distribution is installed twice, the first on sys.path counts."""
    seen = set()
    for folder in sys.path:
        if os.path.isfile(folder):  # a zip
            named = {each.metadata["Name"] or "": each for each in Distribution.discover(path=[folder])}
        else:
            named = dict(_distributions_naming(group, folder))
        for name, distribution in named.items():
            name = re.sub(r"[-_.]+", "-", name).lower()
            if name not in seen:
                seen.add(name)
                yield from distribution.entry_points.select(group=group)


def _distributions_naming(group: str, folder: str) -> Iterator[tuple[str, Distribution]]:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder or "."):
            if name.lower().endswith(("dist-info", "egg-info")):
                metadata = os.path.join(folder, name)
                if not os.access(listing := f"{metadata}/entry_points.txt", os.F_OK):  # most have none
                    continue
                with contextlib.suppress(OSError), open(listing, "rb", buffering=0) as file:
                    if group.encode() in file.read():
                        yield os.path.splitext(name)[0].partition("-")[0], Distribution.at(metadata)
