"""Times `vllm-overlay explain` on large logs, beside `grep` looking for the same symptoms."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from vllm_overlay.discovery import discover

_ROUTINE = (
    "\x1b[0;36m(APIServer pid=7)\x1b[0;0m INFO 03-14 09:26:53 [loggers.py:259] Engine 000: Running: {n} reqs",
    '\x1b[0;36m(APIServer pid=7)\x1b[0;0m INFO:     10.0.0.1:{n} - "POST /v1/completions HTTP/1.1" 200 OK',
)
_ERRORS = (
    "(APIServer pid=7) Traceback (most recent call last):",
    '(APIServer pid=7)   File "/vllm/v1/engine/async_llm.py", line {n}, in generate',
    "(APIServer pid=7) ValueError: Too many bad words: {n}",
)
_END = "LLVM ERROR: the last line"
_FORMS = {
    "coloured text": (_ROUTINE, str, "utf-8", open),
    "nothing but tracebacks": (_ERRORS, str, "utf-8", open),
    "docker's JSON": (
        _ROUTINE,
        lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}),
        "utf-8",
        open,
    ),
    "UTF-16": (_ROUTINE, str, "utf-16-le", open),
    "gzip": (_ROUTINE, str, "utf-8", partial(gzip.open, compresslevel=1)),
}


def _write(file: Path, form: str, size: int) -> None:
    lines, wrap, encoding, opener = _FORMS[form]
    block = "".join(wrap(line.format(n=n)) + "\n" for n in range(3000) for line in lines).encode(encoding)
    with opener(file, "wb") as log:
        for _ in range(size // len(block) + 1):
            log.write(block)
        log.write(wrap(_END).encode(encoding))


def _run(*command: str | Path) -> tuple[float, int, bytes]:
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"LC_ALL": "C"})
    output = process.stdout.read()
    peak_kib = os.wait4(process.pid, 0)[2].ru_maxrss
    return time.perf_counter() - began, peak_kib >> 10, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    size = parser.parse_args().megabytes << 20
    symptoms = "\n".join(each for patch in discover().patches.values() for each in patch.symptoms)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        for form in _FORMS:
            _write(log, form, size)
            seconds, peak, output = _run(sys.executable, "-m", "vllm_overlay", "explain", "--json", log)
            if json.loads(output)["faults"][0]["text"] != _END:
                sys.exit(f"{form}: the last line was missed")
            baseline = _run("zgrep", "--count", "--text", "--fixed-strings", "-e", symptoms, log)[0]
            print(f"{form}: {seconds:.1f} s, {seconds / baseline:.1f} times grep's, {peak} MB", flush=True)


if __name__ == "__main__":
    main()
