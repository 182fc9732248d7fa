"""What the overlay does to the time of starting Python, importing vLLM and starting a server.

Both sides are links to this environment's packages; the stock side leaves the overlay out.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.paired import compare, report
from tests.live.models import smollm_folder
from tests.live.server import running
from tests.support import BIN, QUIET_AND_LOCAL
from tests.support.installs import SITE_PACKAGES, Environment
from tests.support.packages import write_distribution

DEFAULT_PAIRS = {"python": 500, "import": 60, "server": 10}
# Whole processes vary by more than the overlay costs, so its work is also timed apart, in one process.
IMPORT_THEN_ACTIVATE = """
import sys, time
sys.meta_path.remove(sys.modules["vllm_overlay_watcher"].Finder)
began = time.perf_counter()
import vllm
imported = time.perf_counter()
from vllm_overlay.runtime import module_imported
module_imported(vllm)
print(imported - began, time.perf_counter() - imported)
"""


def add_patches(environment: Environment, count: int) -> None:
    """Copies of the built-in declarations under other names, in a package that is laid out alike."""
    if not count:
        return
    originals = sorted((SITE_PACKAGES / "vllm_overlay_patches").glob("*/*/declaration.py"))
    for number, original in zip(range(count), itertools.cycle(originals)):
        folder = environment.site_packages / f"generated/family{number // 10}/patch{number}"
        folder.mkdir(parents=True)
        for package in (folder, *folder.parents[:2]):
            (package / "__init__.py").touch()
        (folder / "declaration.py").write_text(
            original.read_text().replace(' name="', f' name="copy{number}-')
        )
    write_distribution(environment.site_packages, generated="generated")
    code = "import vllm_overlay as o; print(sum(not each.broken for each in o.patch_statuses()))"
    print(f"patches: {environment.evaluate(code)}")


def print_share_of_import(environment: Environment) -> None:
    runs = np.array([environment.evaluate(IMPORT_THEN_ACTIVATE).split()[-2:] for _ in range(15)], dtype=float)
    stock, added = runs.T
    print(
        f"import, in one process: stock {np.median(stock) * 1e3:.0f} ms, "
        f"overlay {np.median(added) * 1e3:+.1f} ms, "
        f"ratio {1 + np.median(added / stock):.4f}, {len(runs)} runs"
    )


def compare_servers(sides: dict[bool, Environment], scratch: Path, pairs: int, cold: bool) -> None:
    model, first_tokens = smollm_folder(), {False: [], True: []}
    for package in ("vllm_overlay", "vllm_overlay_patches", "vllm_overlay_watcher.py"):
        # The CPU shim needs their fake device. With no .pth or entry point, nothing activates them.
        (sides[False].site_packages / package).symlink_to(SITE_PACKAGES / package)

    def seconds(overlay: bool) -> float:
        if cold:
            shutil.rmtree(scratch / "vllm-cache", ignore_errors=True)
        began = time.perf_counter()
        with running(
            model, {"dtype": "float32"}, overlay, scratch, (sides[overlay].python, BIN / "vllm")
        ) as server:
            healthy = time.perf_counter()
            server.chat("Hello", max_tokens=1)
            first_tokens[overlay].append(time.perf_counter() - healthy)
        return healthy - began

    compare("until healthy", seconds, pairs)
    report("from then to the first token", *(times[-pairs:] for times in first_tokens.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=DEFAULT_PAIRS)
    parser.add_argument("--pairs", type=int)
    parser.add_argument("--extra-patches", type=int, default=0, help="generate this many further patches")
    parser.add_argument("--cold", action="store_true", help="empty vLLM's cache before each server")
    options = parser.parse_args()
    os.environ.update(QUIET_AND_LOCAL)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        sides = {
            on: Environment(scratch / str(int(on)), with_vllm=True, with_overlay=on) for on in (False, True)
        }
        add_patches(sides[True], options.extra_patches)
        counts = [int(side.evaluate("import sys; print(len(sys.modules))")) for side in sides.values()]
        print(f"modules at start-up: stock {counts[0]}, overlay {counts[1]}")
        pairs = options.pairs or DEFAULT_PAIRS[options.what]
        if options.what == "server":
            return compare_servers(sides, scratch, pairs, options.cold)

        def seconds(overlay: bool) -> float:
            began = time.perf_counter()
            code = "pass" if options.what == "python" else "import vllm"
            subprocess.run([sides[overlay].python, "-c", code], check=True, cwd=scratch)
            return time.perf_counter() - began

        compare(options.what, seconds, pairs)
        if options.what == "import":
            print_share_of_import(sides[True])


if __name__ == "__main__":
    main()
