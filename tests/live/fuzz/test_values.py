"""A short run of the request generator."""

from collections import Counter

import pytest

from tests.fuzz import offline, online
from tests.live.server import running

pytestmark = pytest.mark.mainly_on("0.19")

SEEDS = range(200)


@pytest.fixture(scope="module")
def server(miniature, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("fuzzed")
    with running(miniature, online.OPTIONS, True, scratch, variables=online.NO_RECOVERY) as server:
        yield server


def assert_all_fine(results):
    assert [result for result in results if result[1] not in online.FINE] == []
    outcomes = Counter(outcome for _, outcome, _ in results)
    assert outcomes.total() == len(SEEDS) and outcomes["served"] > 50 and outcomes["structured and valid"] > 5


def test_generated_requests_over_http(server):
    assert_all_fine(list(online.fuzz_one(server, online.in_rounds(SEEDS))))
    assert server.listening_addresses() == {"127.0.0.1"}


@pytest.mark.releases("0.19")
def test_generated_requests_offline(miniature, tmp_path):
    assert_all_fine(list(offline.fuzz(miniature, tmp_path, SEEDS, overlay=True)))
