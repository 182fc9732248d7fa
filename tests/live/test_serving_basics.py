import ipaddress

import pytest

import vllm_overlay
from tests.live.samples import HEALTHY, tokens
from tests.support import RELEASE


@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_requests_get_the_same_tokens(smollm, kind):
    assert tokens(smollm.overlay.chat(**HEALTHY[kind])) == tokens(smollm.stock.chat(**HEALTHY[kind]))


def test_the_server_logs_one_line_about_the_overlay(smollm):
    def mentions(server):
        return [
            line for line in server.log().splitlines() if "vllm-overlay " in line or "vllm-overlay:" in line
        ]

    in_force = "sampler-limits" if RELEASE == "0.35.0" else "grammar-termination, sampler-limits"
    (line,) = mentions(smollm.overlay)
    assert line.endswith(f"vllm-overlay {vllm_overlay.__version__}, patches in force: {in_force}")
    assert mentions(smollm.stock) == []


def test_the_test_servers_listen_on_loopback_only(smollm):
    for server in smollm:
        addresses = server.listening_addresses()
        assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses)
