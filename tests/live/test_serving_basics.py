import ipaddress

import psutil
import pytest

import vllm_overlay
from tests.live.samples import HEALTHY, tokens
from tests.support import RELEASE
from vllm_overlay.versions import among


@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_requests_get_the_same_tokens(smollm, kind):
    assert tokens(smollm.overlay.chat(**HEALTHY[kind])) == tokens(smollm.stock.chat(**HEALTHY[kind]))


def test_the_server_logs_two_lines_about_the_overlay(smollm):
    def mentions(server):
        return [
            line for line in server.log().splitlines() if "vllm-overlay " in line or "vllm-overlay:" in line
        ]

    smollm.overlay.chat("Hello")  # by which time the engine has answered
    early, line = mentions(smollm.overlay)
    assert "patches in force so far: " in early and "not in force" not in line
    listed = line.partition(f"vllm-overlay {vllm_overlay.__version__}, patches in force: ")[2]
    in_force = listed.split(", ")
    assert {"sampler-limits", "triton-cache", "triton-crash"} <= set(in_force)
    assert ("grammar-termination" in listed) == (among(RELEASE, "-0.33"))
    assert ("triton-source" in in_force) == among(RELEASE, "0.26")
    assert mentions(smollm.stock) == []


def test_the_test_servers_listen_on_loopback_only(smollm):
    for server in smollm:
        addresses = server.listening_addresses()
        assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses)


def test_the_engine_is_the_first_process_that_the_server_starts(smollm):
    def is_first(server):
        oldest = min(
            psutil.Process(server.process.pid).children(), key=lambda each: (each.create_time(), each.pid)
        )
        return oldest.cmdline()[0].startswith("VLLM::Engine")  # the engine, or the keeper that forks it

    assert is_first(smollm.overlay) and not is_first(smollm.stock)
