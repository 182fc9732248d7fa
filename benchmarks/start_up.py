"""What the overlay adds to starting Python, importing vLLM and starting a server.

Both sides are links to this environment's packages; the stock side leaves the overlay out.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.paired import compare
from tests.live.models import smollm_folder
from tests.live.server import Server
from tests.support import QUIET_AND_LOCAL
from tests.support.installs import Environment

DEFAULT_PAIRS = {"python": 500, "import": 40, "server": 8}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=DEFAULT_PAIRS)
    parser.add_argument("--pairs", type=int)
    options = parser.parse_args()
    os.environ.update(QUIET_AND_LOCAL)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        sides = {
            on: Environment(scratch / str(int(on)), with_vllm=True, with_overlay=on) for on in (False, True)
        }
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


if __name__ == "__main__":
    main()
