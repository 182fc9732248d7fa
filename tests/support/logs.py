import json
import subprocess

from tests.support import BIN


def explain(log):
    """The exit status and the report of `vllm-overlay explain`, with the log on its stdin."""
    log = log.encode() if isinstance(log, str) else log
    result = subprocess.run(
        [BIN / "vllm-overlay", "explain", "--json", "-"], input=log, capture_output=True, timeout=600
    )
    assert not result.stderr, result.stderr.decode()
    return result.returncode, json.loads(result.stdout)


def names(log):
    return [fault["name"] for fault in explain(log)[1]["faults"]]
