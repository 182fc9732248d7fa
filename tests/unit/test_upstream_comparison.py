from upstream import EXCEPTIONS, Comparison


def test_only_what_passes_on_stock_alone_is_a_problem():
    stock = {"both": None, "harmed": None, "lost": None, "helped": "failed", "neither": "failed"}
    overlay = {"both": None, "harmed": "failed: why", "helped": None, "neither": "failed"}
    assert Comparison(stock, overlay).problems() == [
        "passes on stock alone: harmed: failed: why",
        "passes on stock alone: lost: it did not run",
    ]
    assert "nothing was compared" in Comparison({"test": "failed"}, {}).problems()[0]


def test_an_exception_covers_its_own_failure_only():
    for test, allowed in EXCEPTIONS.items():
        counts = [len(Comparison({test: None}, {test: why}).problems()) for why in (allowed, "TypeError")]
        assert counts == [0, 1]
