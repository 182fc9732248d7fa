"""Two pipeline stages as actors of a real Ray, each on a node of its own."""

import contextlib
import json
import re

import psutil
import pytest

from tests.live.ray_cluster import cluster
from tests.live.server import running, shim_environment

pytestmark = pytest.mark.releases("newest")

OPTIONS = {"distributed_executor_backend": "ray", "pipeline_parallel_size": 2, "dtype": "float32"}
SETTINGS = {
    # On Ray, recovery and restart would switch themselves off, and log that.
    "VLLM_OVERLAY_DISABLE": "grammar,triton-crash,engine-recovery,engine-restart",
    "VLLM_OVERLAY_ENABLE": "kv-capacity",
}


@pytest.fixture(scope="module")
def model(servers, smollm_folder):
    servers.stop()
    return smollm_folder


@contextlib.contextmanager
def serving(model, scratch, nodes, settings):
    environment = shim_environment(scratch, overlay=True)
    del environment["VLLM_OVERLAY"]
    with (
        cluster(environment, nodes) as (variables, ray),
        running(model, OPTIONS, True, scratch, variables=variables | settings) as server,
    ):
        yield server, ray


def test_actors_get_the_engines_patches_and_settings(model, tmp_path):
    with serving(model, tmp_path, [{}, {}], SETTINGS) as (server, ray):
        assert len(server.complete("Hello", max_tokens=3).token_ids) == 3
        reports = dict(re.findall(r"rank (\d) has patches (\{.*\})", server.log()))
        assert reports.keys() == {"0", "1"}
        for states in map(json.loads, reports.values()):
            assert states["kv-capacity"] == states["kv-page-size"] == states["rank-agreement"] == "applied"
            assert states["triton-crash"] == states["grammar-streaming"] == "off"
        assert "vllm-overlay: " not in server.log()
        sockets = [each for process in ray.children(recursive=True) for each in process.net_connections()]
        listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
        assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@pytest.mark.in_full_runs
def test_a_node_with_the_overlay_off_is_named_and_the_server_starts(model, tmp_path):
    with serving(model, tmp_path, [{}, {"VLLM_OVERLAY": "0"}], {}) as (server, _):
        log = server.log()
    reports = re.findall(r"rank (\d) has patches (\{.*\})", log)
    [odd] = [rank for rank, states in reports if set(json.loads(states).values()) == {"off"}]
    by_the_ranks = re.search(rf"the ranks disagree.* Unlike rank \d on \S+, rank {odd}: no overlay", log)
    assert by_the_ranks.start() < log.index("Loading weights took")
    assert re.search(rf"Unlike the engine on \S+, rank {odd}\b", log)
