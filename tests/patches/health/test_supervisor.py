"""vLLM's real data-parallel supervisor, over ranks that are small web servers on loopback."""

import argparse
import http.server
import multiprocessing
import os
import signal
import socket
import threading
import time

import pytest

from tests.support.switches import stock

pytestmark = [pytest.mark.with_fakes, pytest.mark.releases("0.26-")]


class Rank(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_stuck = self.server.is_stuck.is_set()
        self.send_response(503 if is_stuck and self.path == "/health" else 200)
        self.end_headers()
        self.wfile.write(b"# metrics\nvllm:overlay_engine_stuck %d.0\n" % is_stuck)

    def log_message(self, *_):
        pass


def supervise(trouble):
    """The exit status. `trouble` gets the ranks' processes and switches once all are ready."""
    from vllm_overlay_patches.fakes import web

    homes = ("entrypoints.launchers.dp_supervisor", "entrypoints.openai.dp_supervisor")
    run, supervisor = (web.found_in(name, *homes) for name in ("run_dp_supervisor", "DPSupervisor"))
    fork, servers = multiprocessing.get_context("fork"), []
    for _ in range(2):
        servers.append(http.server.HTTPServer(("127.0.0.1", 0), Rank))
        servers[-1].is_stuck = fork.Event()
    ranks = [fork.Process(target=each.serve_forever, name="APIServer_DPRank") for each in servers]
    for rank in ranks:
        rank.start()

    def start_children(self):
        def once_ready():
            while not self.is_ready:
                time.sleep(0.01)
            time.sleep(0.3)
            trouble(ranks, [each.is_stuck for each in servers])

        self._processes, self.child_ports = ranks, [each.server_port for each in servers]
        threading.Thread(target=once_ready, daemon=True).start()

    supervisor._start_children = start_children
    with socket.create_server(("127.0.0.1", 0)) as free:
        own_port = free.getsockname()[1]
    arguments = web.arguments_of("--host", "127.0.0.1", "--data-parallel-multi-port-external-lb")
    changes = {"data_parallel_size": 2, "data_parallel_size_local": 2, "dp_supervisor_probe_interval_s": 0.05}
    try:
        run(argparse.Namespace(**vars(arguments) | changes | {"data_parallel_supervisor_port": own_port}))
    except SystemExit as ending:
        return ending.code
    return 0


def kill_one(ranks, _):
    ranks[1].kill()


def test_on_stock_a_death_exits_with_0():
    with stock():
        assert supervise(kill_one) == 0


def test_a_death_fails_the_supervisor():
    assert supervise(kill_one) == 1


def test_one_stuck_rank_ends_no_other_and_a_signal_is_no_failure():
    def stick_then_stop(ranks, switches):
        switches[0].set()
        time.sleep(1)
        alive.extend(each.is_alive() for each in ranks)
        os.kill(os.getpid(), signal.SIGTERM)

    alive = []
    assert supervise(stick_then_stop) == 0 and alive == [True, True]


def test_it_fails_once_every_rank_is_stuck():
    assert supervise(lambda _, switches: [each.set() for each in switches]) == 1
