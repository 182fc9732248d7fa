"""Times `vllm-overlay explain` on large logs, beside `grep` looking for the same symptoms."""

import argparse
import gzip
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from vllm_overlay.discovery import discover

_SERVER = "\x1b[0;36m(APIServer pid=7)\x1b[0;0m "
_ROUTINE = (
    _SERVER + "INFO 03-14 09:26:53 [loggers.py:259] Engine 000: Running: {n} reqs",
    _SERVER + 'INFO:     10.0.0.1:{n} - "POST /v1/completions HTTP/1.1" 200 OK',
)
_ERRORS = (
    _SERVER + "Traceback (most recent call last):",
    _SERVER + '  File "/vllm/v1/engine/async_llm.py", line {n}, in generate',
    _SERVER + "ValueError: Too many bad words: {n}",
)
_PROMPTS = (_SERVER + "INFO 03-14 09:26:53 [logger.py:49] Received request cmpl-{n:x}: {prompt!r}", *_ROUTINE)
# What journald adds to each line of a service's output.
_JOURNALD_FIELDS = {
    **dict.fromkeys(("_BOOT_ID", "_MACHINE_ID", "_STREAM_ID", "_SYSTEMD_INVOCATION_ID"), "5e" * 16),
    **dict.fromkeys(("__REALTIME_TIMESTAMP", "__MONOTONIC_TIMESTAMP"), "1773480413589793"),
    **dict.fromkeys(("PRIORITY", "SYSLOG_FACILITY", "_PID", "_UID", "_GID", "_CAP_EFFECTIVE"), "6"),
    **dict.fromkeys(("SYSLOG_IDENTIFIER", "_COMM", "_HOSTNAME", "_TRANSPORT"), "vllm"),
    **dict.fromkeys(("_SYSTEMD_CGROUP", "_SYSTEMD_UNIT", "_SYSTEMD_SLICE"), "vllm.service"),
    **dict.fromkeys(("_EXE", "_CMDLINE"), "/usr/bin/python3"),
}
_END = "LLVM ERROR: the last line"


def _as_docker_saves(line: str) -> str:
    return json.dumps({"log": line + "\n", "stream": "stdout"})


def _as_journald_saves(line: str) -> str:
    message = list(line.encode()) if "\x1b" in line else line
    cursor = hashlib.sha512(line.encode()).hexdigest()
    return json.dumps({"__CURSOR": cursor, **_JOURNALD_FIELDS, "MESSAGE": message}, separators=(",", ":"))


@dataclass(frozen=True)
class _Form:
    lines: Sequence[str] = _ROUTINE
    wrap: Callable[[str], str] = str
    encoding: str = "utf-8"
    opener: Callable = open


_FORMS = {
    "routine lines": _Form(),
    "prompts, no two alike": _Form(_PROMPTS),
    "tracebacks, each with a symptom": _Form(_ERRORS),
    "docker's JSON": _Form(wrap=_as_docker_saves),
    "journald's JSON": _Form(wrap=_as_journald_saves),
    "UTF-16": _Form(encoding="utf-16-le"),
    "gzip": _Form(opener=partial(gzip.open, compresslevel=1)),
}


def _write(file: Path, form: _Form, size: int) -> None:
    words, chooser = " ".join(topics.values()).split(), random.Random(0)
    prompts = (" ".join(chooser.choices(words, k=100)) for _ in range(3000))
    lines = (line.format(n=n, prompt=prompt) for n, prompt in enumerate(prompts) for line in form.lines)
    block = "".join(form.wrap(line) + "\n" for line in lines).encode(form.encoding)
    with form.opener(file, "wb") as log:
        for _ in range(size // len(block) + 1):
            log.write(block)
        log.write(form.wrap(_END).encode(form.encoding))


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
        for name, form in _FORMS.items():
            _write(log, form, size)
            seconds, peak, output = _run(sys.executable, "-m", "vllm_overlay", "explain", "--json", log)
            if json.loads(output)["faults"][0]["text"] != _END:
                sys.exit(f"{name}: the last line was missed")
            baseline = _run("zgrep", "--count", "--text", "--fixed-strings", "-e", symptoms, log)[0]
            print(f"{name}: {seconds:.1f} s, {seconds / baseline:.1f} times grep's, {peak} MB", flush=True)


if __name__ == "__main__":
    main()
