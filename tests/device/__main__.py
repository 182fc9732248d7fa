"""Checks the installed overlay on a real device, with real kernels, and prints one report.

Run it from the checkout, with the Python that has vLLM and the overlay. It needs no network.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.device import drills, launcher, report, served
from tests.support import PROJECT

_MOST_AT_ONCE = 6
_IN_PROCESS = ("triton", "gdn")


def main():
    options = _parser().parse_args()
    began = time.monotonic()
    for name in [name for name in os.environ if "VLLM_OVERLAY" in name]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # vLLM imports several times slower without bytecode
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PROJECT)]))
    with tempfile.TemporaryDirectory(prefix="vllm-overlay-") as scratch:
        try:
            shop = launcher.Launcher(Path(scratch), options.device, options.attention_backend, options.logs)
        except launcher.Broken as error:
            print(f"The device suite cannot run: {error}", file=sys.stderr)
            return 2
        findings = []
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            findings.extend(_checks(shop, options))
        except KeyboardInterrupt:  # what was found until then is still worth a report
            findings.append(report.Finding("the rest", report.FAILED, "the run was interrupted"))
    text = report.render(shop.machine, findings, time.monotonic() - began)
    print(text)
    options.report.write_text(text, encoding="utf-8")
    return int(any(each.result == report.FAILED for each in findings))


def _checks(shop, options):
    with ThreadPoolExecutor(options.jobs) as pool, shop:
        try:
            yield from served.check(shop, pool, set(options.only))
            for part in drills.PARTS:  # after the others, since they hang the device
                if part in options.only:
                    yield from drills.check(shop, part)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    for part in (part for part in _IN_PROCESS if part in options.only):
        yield from shop.in_process(part)  # alone on the device, since kernels are timed


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.device", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "xpu", "cpu"), help="default: the accelerator")
    parser.add_argument("--report", type=Path, default=Path("device-report.md"), help="default: %(default)s")
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the servers' logs")
    parser.add_argument("--attention-backend", default="TRITON_ATTN", help="default: %(default)s")
    parts = (*served.PARTS, *drills.PARTS, *_IN_PROCESS)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    jobs = max(1, min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)) * 2 // 3))
    parser.add_argument("--jobs", type=int, default=jobs, help="servers at once (default: %(default)s)")
    return parser


if __name__ == "__main__":
    sys.exit(main())
