"""What the overlay adds to starting Python, importing vLLM and starting a server.

Both sides are links to this environment's packages; the stock side leaves the overlay out.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.paired import compare
from tests.live.models import smollm_folder
from tests.live.server import Server
from tests.support import QUIET_AND_LOCAL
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=DEFAULT_PAIRS)
    parser.add_argument("--pairs", type=int)
    parser.add_argument("--extra-patches", type=int, default=0, help="generate this many further patches")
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
        model = smollm_folder() if options.what == "server" else None

        def seconds(overlay: bool) -> float:
            began = time.perf_counter()
            if model is None:
                code = "pass" if options.what == "python" else "import vllm"
                subprocess.run([sides[overlay].python, "-c", code], check=True, cwd=scratch)
                return time.perf_counter() - began
            vllm = (sides[overlay].python, "-m", "vllm.entrypoints.cli.main")
            server = Server(model, {"dtype": "float32"}, overlay, scratch, vllm)
            try:
                server.wait_until_healthy()
                return time.perf_counter() - began
            finally:
                server.stop()

        compare(options.what, seconds, options.pairs or DEFAULT_PAIRS[options.what])
        if options.what == "import":
            print_share_of_import(sides[True])


if __name__ == "__main__":
    main()
