"""Plans through vLLM's real planner, tensor views and cache manager, over a pretend CUDA device."""

import math
import os
import re

import pytest

from tests.support.kv_plans import assert_usable, fake, outline, qwen, random_hybrid, start
from tests.support.packages import logged

pytestmark = [pytest.mark.with_kv_planning, pytest.mark.mainly_on("0.26")]
REFUSE_A_WIDER_DRAFTER = pytest.mark.releases("-0.20")


def lines_of_ours(lines):
    return [line for line in lines if line.startswith("vllm-overlay: ") and "KV cache" in line]


def stock_plan(arguments):
    """None unless stock vLLM gets as far as a cache that reads back what was written."""
    try:
        engine = start("stock", **arguments)
        engine.new_scheduler()
        sound = not any(map(fake("kv_views").overwritten_layer, engine.workers))
    except (AssertionError, NotImplementedError, RuntimeError, ValueError):
        return None
    return outline(engine) if sound else None


@pytest.mark.parametrize("seed", range(16))
def test_a_generated_hybrid_gets_a_usable_plan_and_keeps_a_sound_one(seed):
    arguments = random_hybrid(seed)
    engine = start("default", **arguments)
    assert_usable(engine)
    if stock := stock_plan(arguments):
        plan, blocks, scheduler_blocks = stock
        assert outline(engine)[::2] == (plan, scheduler_blocks)
        assert outline(engine)[1] == blocks or "first_stage_layers" in arguments


@pytest.mark.parametrize(
    "arguments", [{}, {"drafts": 4}, {"kv_cache_dtype": "fp8"}, {"enable_prefix_caching": False}], ids=str
)
def test_an_ordinary_hybrid_is_left_alone(arguments):
    with logged("vllm.overlay") as lines:
        engine = start("default", qwen(64, 4, 48), **arguments)
    assert outline(engine) == outline(start("stock", qwen(64, 4, 48), **arguments))
    assert not lines_of_ours(lines)


@pytest.mark.releases("0.19")
def test_35b_with_an_eagle_head_holds_over_a_million_tokens():
    arguments = {"model": qwen(40, 2, 32), "extra": [(1, 8)], "drafts": 3}
    with pytest.raises(NotImplementedError, match="not divisible by the maximum page size"):
        start("stock", **arguments)
    assert start("default", **arguments).tokens() >= 1_200_000


@REFUSE_A_WIDER_DRAFTER
def test_a_block_size_that_the_user_set_is_honoured():
    with logged("vllm.overlay") as lines:
        engine = start("default", qwen(8, 2, 32), [(1, 3)], block_size=3072)
    assert min(group.kv_cache_spec.block_size for group in engine.cache.kv_cache_groups[-2:]) == 3072
    (line,) = lines_of_ours(lines)
    assert "planned the KV cache anew" in line and "--block-size" not in line


@REFUSE_A_WIDER_DRAFTER
def test_the_log_says_why_a_block_size_that_the_user_set_has_changed():
    with logged("vllm.overlay") as lines:
        start("default", qwen(8, 2, 32), [(1, 3)], block_size=2048)
    (line,) = lines_of_ours(lines)
    assert "because vLLM cannot give all layers the same page size" in line
    assert "replaces the block of 2048 tokens that --block-size led to" in line


@pytest.mark.releases("0.20")
def test_with_no_sound_plan_the_error_gives_the_pages_and_flags_that_work():
    arguments = {"model": qwen(8, 2, 32), "extra": [(1, 3)], "long_prefill_token_threshold": 8}
    with pytest.raises(NotImplementedError, match="not divisible by the maximum page size") as refusal:
        start("default", **arguments)
    assert "6 x MambaSpec: " in str(refusal.value) and "2 x FullAttentionSpec: " in str(refusal.value)
    assert "--no-enable-prefix-caching; --max-num-batched-tokens 32 or more" in str(refusal.value)
    assert start("default", **arguments, enable_prefix_caching=False).tokens()
    assert start("default", **arguments | {"long_prefill_token_threshold": 32}).tokens()


def test_windows_and_full_attention_with_unlike_heads_get_a_plan():
    engine = start("default", fake("kv_models").llama(4, 8, 128), [(2, 3, 128, 1024)])
    engine.new_scheduler()
    assert fake("kv_views").overwritten_layer(engine.workers[0]) is None


def test_a_fault_in_our_review_leaves_vllm_its_own_plan():
    from vllm_overlay_patches.kv_cache import replanning

    replanning.describe = lambda *_: 1 / 0
    with logged() as warnings:
        engine = start("default", qwen(8, 2, 32))
    assert outline(engine) == outline(start("stock", qwen(8, 2, 32)))
    assert sum("could not review the KV cache plan" in line for line in warnings) == 1


@pytest.mark.releases("0.19")
@pytest.mark.parametrize("companion", ["kv-draft-blocks", "kv-prefix-state"])
def test_without_the_patch_that_keeps_it_right_a_model_is_refused_as_on_stock(companion):
    drafter = fake("kv_engine").save_model(fake("kv_models").llama(1, 8, 128))
    drafts = {"method": "draft_model", "model": drafter, "num_speculative_tokens": 3}
    arguments = {"model": qwen(8, 2, 32), "extra": [(1, 8)], "speculative_config": drafts}
    assert start("default", **arguments).tokens()
    os.environ["VLLM_OVERLAY_DISABLE"] = companion
    with logged() as warnings, pytest.raises((NotImplementedError, AssertionError)) as refusal:
        start("default", **arguments)
    assert "vllm-overlay" not in str(refusal.value)
    assert any(f"kv-page-size is off: it requires {companion}" in line for line in warnings)


@pytest.mark.releases("0.19, 0.26")
@pytest.mark.parametrize("drafter", [(28, 8, 128), (12, 2, 256)], ids=["deep", "like the model's own layers"])
def test_a_draft_model_gets_one_block_table(drafter):
    arguments = {"model": qwen(12, 2, 32), "extra": [(*drafter, None, True)]}
    with pytest.raises((AssertionError, NotImplementedError), match=r"same kv cache group|not divisible"):
        start("stock", **arguments)
    engine = start("default", **arguments)
    drafted = engine.workers[0].runner.drafter._draft_attn_layer_names
    assert any(drafted <= set(group.layer_names) for group in engine.cache.kv_cache_groups)
    assert_usable(engine)


@pytest.mark.releases("0.26")
def test_a_drafter_that_takes_several_groups_keeps_the_plan_of_vllm():
    from vllm.v1.spec_decode.draft_model import DraftModelProposer

    DraftModelProposer.validate_same_kv_cache_group = lambda *_: None
    arguments = {"model": qwen(16, 2, 32), "extra": [(7, 2, 128, None, True)]}
    assert outline(start("default", **arguments)) == outline(start("stock", **arguments))


@pytest.mark.parametrize(
    ("drafter", "cached"), [([], True), ([(1, 4)], False)], ids=["alone", "no prefix cache"]
)
def test_chunked_attention_keeps_a_plan_that_works(drafter, cached):
    arguments = {"model": fake("kv_models").llama4(4), "extra": drafter, "enable_prefix_caching": cached}
    assert outline(start("default", **arguments)) == outline(start("stock", **arguments))


@pytest.mark.releases("0.26")
def test_sparse_attention_keeps_its_block():
    fake("cuda").set_capability(9, 0)
    model = fake("kv_models").deepseek_sparse(1)
    alone = start("default", model)
    assert outline(alone) == outline(start("stock", model))
    assert start("default", model, [(1, 8, 128, 2048)]).block_sizes() == alone.block_sizes()


@pytest.mark.releases("0.19")
def test_the_log_says_what_a_plan_costs():
    with logged("vllm.overlay") as lines:
        engine = start("default", qwen(8, 2, 32), [(7, 8, 128, None, True)])
    (line,) = lines_of_ours(lines)
    tokens, padding = re.search(r"holds ([\d,]+) tokens per GiB, and (\d+)% of it is padding", line).groups()
    assert 40 * int(tokens.replace(",", "")) == pytest.approx(engine.tokens(), rel=0.02)
    # Two attention layers are in a group as wide as the drafter's seven, whose tokens are twice as large.
    assert int(padding) == pytest.approx(100 * 5 / (7 + 2 * 7), abs=2)
    assert "hits end on multiples of 1056 tokens" in line


@REFUSE_A_WIDER_DRAFTER
@pytest.mark.parametrize("kv_heads", [8, 3])
@pytest.mark.parametrize("eagle", [False, True])
def test_a_repaired_plan_hits_as_far_as_its_blocks_allow(eagle, kv_heads):
    engine = start(
        "default", qwen(8, 2, 32) | {"num_nextn_predict_layers": int(eagle)}, [(1, kv_heads)], drafts=3
    )
    blocks = [group.kv_cache_spec.block_size for group in engine.cache.kv_cache_groups]
    traffic, apart = fake("kv_traffic").Traffic(engine), math.lcm(*blocks)
    for text, length in enumerate(range(2 * apart + 100, 3 * apart, apart // 5), 1):
        traffic.serve([[text] * length])
        traffic.serve([[text] * length + [99] * 50])
        reach = (length - eagle * max(blocks)) // apart * apart
        assert len(traffic.hits) == text and reach <= traffic.hits[-1][0] <= length - eagle * min(blocks)
    assert not traffic.wrong_hits and not traffic.overlong_hits
