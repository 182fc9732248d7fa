"""`vllm-overlay check` against real servers on the fake GPU, stock and patched."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.live.server import running
from tests.support import BIN, PROJECT
from tests.support.catalogue import PATCHES
from tests.support.installs import run

KEY = "a-key"
OPTIONS = {
    "worker_cls": "vllm_overlay_patches.fakes.fake_gpu.worker.Worker",
    "load_format": "seeded",
    "dtype": "float16",
    "max_model_len": 128,
    "max_num_seqs": 3,
    "num_gpu_blocks_override": 64,
    "no_enable_prefix_caching": True,
    "compilation_config": {"cudagraph_capture_sizes": [1, 2, 3]},
    "api_key": KEY,
}


def check(server, *options):
    command = (BIN / "vllm-overlay", "check", "--url", server.url + "/v1/", "--requests", "12", *options)
    return run(*command, check=False)


@pytest.mark.releases("0.26")
def test_it_finds_a_fault_on_stock_and_none_when_patched(servers, tmp_path):
    def on_a_server(overlay, *options):
        vllm, variables = (sys.executable, "-m", "tests.fake_gpu.serve"), {"PYTHONPATH": str(PROJECT)}
        with running("mamba2", OPTIONS, overlay, tmp_path, vllm, variables, on_cpu=False) as server:
            assert ('recoveries_total{cause="nan"} 0.0' in server.http.get("/metrics").text) == overlay
            return check(server), check(server, "--api-key", KEY, *options)

    servers.stop()
    with ThreadPoolExecutor(2) as pool:
        sides = pool.submit(on_a_server, False, "--json"), pool.submit(on_a_server, True)
    (without_a_key, on_stock), (_, patched) = (each.result() for each in sides)

    assert without_a_key.returncode == 2 and "wants a valid API key" in without_a_key.stderr
    patterns = {each["pattern"]: each for each in json.loads(on_stock.stdout)["patterns"]}
    assert on_stock.returncode == 1 and patterns["one-token prompts"]["result"] == "DISAGREES"
    assert patterns["long answers"]["result"] == "agrees"
    assert all(each["patches"] and set(each["patches"]) <= set(PATCHES) for each in patterns.values())
    assert patched.returncode == 0, patched.stdout + patched.stderr
    assert "\n0 of " in patched.stdout and "prefix caching is off" in patched.stdout
    assert "measuring the model's rounding noise" in patched.stderr
