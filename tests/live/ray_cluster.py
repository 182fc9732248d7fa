"""A real Ray of two nodes, on loopback. Each node has variables of its own, as each machine would."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile

import psutil

from tests.support import PROJECT

_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps every socket on loopback, on Linux too
    "RAY_DEDUP_LOGS": "0",
    "CPU_SHIM_ON_RAY": "1",
    "VLLM_TARGET_DEVICE": "cuda",  # "cpu" would outrank the shim's platform
}


@contextlib.contextmanager
def cluster(environment, nodes):
    """Yields the variables that make a server use it, and its first process."""
    # Ray's socket paths must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as folder:
        variables = _VARIABLES | {"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token"}
        variables["RAY_AUTH_TOKEN"] = secrets.token_hex()  # or Ray leaves one in the home folder
        command = [sys.executable, "-m", __name__, json.dumps(nodes)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with psutil.Popen(command, env=environment | variables, cwd=PROJECT, **pipes) as process:
            try:
                yield variables | {"RAY_ADDRESS": process.stdout.readline().strip()}, process
            finally:
                for child in process.children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        child.kill()
                process.kill()


def _run(nodes):
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # The dashboard's process asks cloud metadata services where it runs, even with usage stats off.
    Node.start_api_server = lambda *_, **__: None
    common, running = dict(os.environ), Cluster()
    for variables in nodes:
        os.environ.clear()
        os.environ.update(common | variables)
        running.add_node(
            node_ip_address="127.0.0.1",
            num_cpus=0,
            resources={"NPU": 1},
            include_dashboard=False,
            no_monitor=True,
        )
    print(running.address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _run(json.loads(sys.argv[1]))
