import pytest

from tests.support import BIN
from tests.support.installs import run


@pytest.mark.mainly_on("newest")
def test_stock_loses_the_stream_and_the_overlay_finishes_it():
    stock, patched = run(BIN / "vllm-overlay", "demo").stdout.split("With vllm-overlay")
    assert "[kill -9 EngineCore]" in stock and "the server is down" in stock and "repeated" not in stock
    assert "none is lost or repeated." in patched.replace("[kill -9 EngineCore]", "")
    assert "The answer is whole" in patched
