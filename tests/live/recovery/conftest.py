import contextlib
import os
import subprocess
import sys

import pytest

from tests.device import orders
from tests.live.server import running
from tests.support import PROJECT, RELEASE
from vllm_overlay.versions import among


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    subprocess.run([sys.executable, "-m", "tests.live.recovery.tiny_models", folder], cwd=PROJECT, check=True)
    return folder


@pytest.fixture
def serve(servers, tiny_models, tmp_path):
    servers.stop()
    faults = orders.Orders(tmp_path / "orders")

    @contextlib.contextmanager
    def start(model, ranks=1, enable="", **options):
        shim = PROJECT / "tests/live/shim"
        variables = {
            orders.VARIABLE: str(faults.folder),
            "PYTHONPATH": os.pathsep.join(
                filter(None, (str(shim), str(PROJECT), os.environ.get("PYTHONPATH")))
            ),
            "VLLM_OVERLAY_RESTARTS": "100",
            "VLLM_OVERLAY_ENABLE": enable,
        }
        if among(RELEASE, "0.20"):
            variables["VLLM_CPU_OMP_THREADS_BIND"] = "|".join([str(max(os.sched_getaffinity(0)))] * ranks)
        elif "data_parallel_size" in options:  # vLLM wants a NUMA node for each CPU worker
            variables |= {"VLLM_CPU_SIM_MULTI_NUMA": "1", "VLLM_CPU_OMP_THREADS_BIND": "auto"}
        options = {"dtype": "float32", "max_num_seqs": 16, **orders.SERVER_OPTIONS, **options}
        with running(tiny_models / model, options, True, tmp_path, variables=variables) as server:
            yield server, faults

    return start
