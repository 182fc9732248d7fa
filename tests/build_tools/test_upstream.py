import sys
from pathlib import Path

import pytest

from tests.support import RELEASE
from upstream import EXCEPTIONS, Comparison, compare


@pytest.mark.releases("0.20.1")
def test_only_what_passes_on_stock_alone_is_a_problem():
    stock = {"both": None, "harmed": None, "lost": None, "helped": "failed", "neither": "failed"}
    overlay = {"both": None, "harmed": "failed: why", "helped": None, "neither": "failed"}
    assert Comparison(stock, overlay).problems() == [
        "passes on stock alone: harmed: failed: why",
        "passes on stock alone: lost: it did not run",
    ]
    assert "nothing was compared" in Comparison({"test": "failed"}, {}).problems()[0]


@pytest.mark.releases("0.20.1")
def test_an_exception_covers_its_own_failure_only():
    for test, allowed in EXCEPTIONS.items():
        counts = [len(Comparison({test: None}, {test: why}).problems()) for why in (allowed, "TypeError")]
        assert counts == [0, 1]


@pytest.mark.releases("0.26.0")
def test_none_of_vllms_own_quick_tests_passes_on_stock_alone():
    result = compare(RELEASE, Path(sys.executable), quick=True)
    assert result.problems() == [] and list(result.stock.values()).count(None) >= 80
