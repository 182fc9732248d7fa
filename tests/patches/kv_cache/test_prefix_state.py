"""Prefix hits through the real scheduler and cache manager, with a ledger for the recurrent state."""

import pytest

from tests.support.kv_plans import qwen, stand_in, start

pytestmark = pytest.mark.with_kv_planning
MIXED_BLOCKS = {"kv_cache_dtype": "fp8", "kv_cache_dtype_skip_layers": ["3"]}


def traffic(setting, at_once, **arguments):
    engine = start(setting, qwen(8, 4, 48), **arguments)
    return stand_in("kv_traffic").Traffic(engine).run(documents=6, at_once=at_once)


@pytest.mark.parametrize("step", [1600, 2560, 8192])
@pytest.mark.parametrize("at_once", [1, 3])
def test_hits_find_the_state_of_their_prefix(step, at_once):
    served = traffic("default", at_once, max_num_batched_tokens=step, **MIXED_BLOCKS)
    assert served.hits and not served.wrong_hits


@pytest.mark.releases("0.19.0")
def test_stock_resumes_from_other_states():
    assert traffic("stock", 1, max_num_batched_tokens=2560, **MIXED_BLOCKS).wrong_hits


@pytest.mark.releases("0.19.0")
def test_a_step_shorter_than_the_recurrent_block_still_makes_progress():
    served = traffic("default", 1, max_num_batched_tokens=1000, **MIXED_BLOCKS)
    assert served.hits and not served.wrong_hits


@pytest.mark.parametrize("at_once", [1, 3])
def test_an_ordinary_hybrid_is_scheduled_as_on_stock(at_once):
    stock, patched = (traffic(each, at_once, max_num_batched_tokens=4096) for each in ("stock", "default"))
    assert patched.hits and (patched.steps, patched.hits) == (stock.steps, stock.hits)
