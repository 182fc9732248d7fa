"""Prefix hits through the real scheduler and cache manager, with a ledger for the Mamba state."""

import pytest

from tests.support.kv_plans import fake, qwen, start
from tests.support.switches import stock

pytestmark = pytest.mark.with_kv_planning
MIXED_BLOCKS = {"kv_cache_dtype": "fp8", "kv_cache_dtype_skip_layers": ["3"]}


def traffic(setting, at_once, **arguments):
    engine = start(setting, qwen(8, 4, 48), **arguments)
    return fake("kv_traffic").Traffic(engine).run(documents=6, at_once=at_once)


@pytest.mark.parametrize("step", [1600, 2560, 8192])
@pytest.mark.parametrize("at_once", [1, 3])
def test_hits_find_the_state_of_their_prefix(step, at_once):
    served = traffic("default", at_once, max_num_batched_tokens=step, **MIXED_BLOCKS)
    assert served.hits and not served.wrong_hits


@pytest.mark.releases("0.19")
def test_stock_resumes_from_other_states():
    assert traffic("stock", 1, max_num_batched_tokens=2560, **MIXED_BLOCKS).wrong_hits


@pytest.mark.releases("0.19")
def test_a_step_shorter_than_the_recurrent_block_still_makes_progress():
    served = traffic("default", 1, max_num_batched_tokens=1000, **MIXED_BLOCKS)
    assert served.hits and not served.wrong_hits


@pytest.mark.parametrize("at_once", [1, 3])
def test_an_ordinary_hybrid_is_scheduled_as_on_stock(at_once):
    plain, patched = (traffic(each, at_once, max_num_batched_tokens=4096) for each in ("stock", "default"))
    assert patched.hits and (patched.steps, patched.hits) == (plain.steps, plain.hits)


@pytest.mark.releases("0.26")
@pytest.mark.parametrize("cache", [{}, MIXED_BLOCKS], ids=["one block size", "two"])
def test_a_decode_row_that_is_padded_for_drafts_is_split_as_on_stock(cache):
    """On a decode node, all of a prompt but its last token has arrived."""
    from vllm.sampling_params import SamplingParams
    from vllm.v1.request import Request

    engine = start("default", qwen(8, 4, 48) | {"num_nextn_predict_layers": 1}, drafts=3, **cache)
    scheduler, block = engine.new_scheduler(), engine.workers[0].cache_config.mamba_block_size

    def split(length):
        request = Request("request", [5] * length, SamplingParams(), None)
        request.num_computed_tokens = length - 1
        return scheduler._mamba_block_aligned_split(request, 4)

    lengths = range(2 * block - 4, 2 * block + 2)
    patched = list(map(split, lengths))
    with stock():
        assert patched == list(map(split, lengths)) and patched[:4] == [4] * 4


@pytest.mark.releases("0.19")
def test_a_prompt_goes_on_while_running_requests_leave_no_room_for_a_recurrent_block():
    from vllm.sampling_params import SamplingParams
    from vllm.v1.request import Request

    engine = start("default", qwen(8, 4, 48), max_num_batched_tokens=2560, **MIXED_BLOCKS)
    scheduler, block = engine.new_scheduler(), engine.workers[0].cache_config.mamba_block_size
    request = Request("request", [5] * 4 * block, SamplingParams(), None)
    patched = scheduler._mamba_block_aligned_split(request, block - 1)
    with stock():
        assert patched == scheduler._mamba_block_aligned_split(request, block - 1) > 0
