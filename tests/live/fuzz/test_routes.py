"""A short run on every route."""

from collections import Counter

import pytest

from tests.fuzz import online

pytestmark = pytest.mark.mainly_on("0.26")

SEEDS = range(200)


@pytest.mark.parametrize("kind", ["generation", pytest.param("pooling", marks=pytest.mark.in_full_runs)])
def test_requests_generated_from_the_servers_description(miniature, tmp_path, kind):
    results = list(online.fuzz(miniature, tmp_path, SEEDS, overlay=True, kind=kind))
    assert [result for result in results if result[1] not in online.FINE] == []
    outcomes = Counter(outcome for _, outcome, _ in results)
    assert outcomes.total() == len(SEEDS) and outcomes["served"] > 25 and outcomes["refused"] > 25
