import sys
from pathlib import Path

import pytest

from tests.support import RELEASE
from upstream import compare


@pytest.mark.releases("0.26")
def test_none_of_vllms_own_tests_passes_on_stock_alone_without_a_reason():
    result = compare(RELEASE, Path(sys.executable))
    assert result.problems() == [] and list(result.stock.values()).count(None) >= 580
