"""`kv-capacity`, by vLLM's own count of the tokens that 40 GiB hold."""

import pytest

from tests.support.kv_plans import assert_usable, fake, outline, qwen, random_hybrid, start
from tests.support.logs import names
from tests.support.packages import logged

pytestmark = [pytest.mark.with_kv_planning, pytest.mark.releases("newest")]
TURBOQUANT, INT8 = "turboquant_k8v4", "int8_per_token_head"


def skipping(shape, cache_type, *layers):
    return {"model": qwen(*shape), "kv_cache_dtype": cache_type, "kv_cache_dtype_skip_layers": list(layers)}


@pytest.mark.parametrize(
    ("shape", "cache_type", "skipped", "least_gain"),
    [
        ((64, 4, 48), TURBOQUANT, ("3", "63"), 1.4),
        ((64, 4, 48), INT8, ("3", "63"), 1.1),
        ((32, 4, 32), TURBOQUANT, ("7",), 1.6),
        ((48, 2, 64), INT8, ("3", "23", "47"), 1.25),
    ],
)
def test_a_cache_with_layers_left_out_of_quantisation_gains(shape, cache_type, skipped, least_gain):
    stock, roomy = (start(each, **skipping(shape, cache_type, *skipped)) for each in ("stock", "capacity"))
    assert roomy.tokens() >= least_gain * stock.tokens()
    assert len(roomy.cache.kv_cache_groups) <= len(stock.cache.kv_cache_groups)


def test_a_quantised_cache_with_a_drafter_gains():
    arguments = {"model": qwen(40, 2, 32), "extra": [(1, 8)], "drafts": 3, "kv_cache_dtype": INT8}
    assert start("capacity", **arguments).tokens() >= 1.3 * start("stock", **arguments).tokens()


@pytest.mark.parametrize("cache_type", [TURBOQUANT, INT8, "fp8"])
def test_every_layer_reads_back_its_blocks_and_hits_are_right(cache_type):
    with logged("vllm.overlay") as lines:
        engine = start("capacity", **skipping((16, 4, 48), cache_type, "7"))
    assert any("because kv-capacity fits" in line for line in lines)
    assert_usable(engine)


@pytest.mark.parametrize("seed", range(100, 112))
def test_a_generated_hybrid_gets_no_fewer_tokens_and_no_more_groups(seed):
    default, roomy = (start(each, **random_hybrid(seed)) for each in ("default", "capacity"))
    assert roomy.tokens() >= default.tokens()
    assert len(roomy.cache.kv_cache_groups) <= len(default.cache.kv_cache_groups)
    assert_usable(roomy)


def test_when_off_it_changes_nothing_and_says_what_it_would_gain():
    arguments = skipping((64, 4, 48), TURBOQUANT, "3", "63")
    with logged("vllm.overlay") as lines:
        default = start("default", **arguments)
    assert outline(default) == outline(start("stock", **arguments))
    (hint,) = (line for line in lines if "VLLM_OVERLAY_ENABLE=kv-capacity" in line)
    assert names(hint) == ["kv-capacity"]
    then, now = (int(word.replace(",", "")) for word in hint.split() if word[0].isdigit())
    assert (then, now) == pytest.approx(
        (start("capacity", **arguments).tokens() / 40, default.tokens() / 40), 0.02
    )


def test_a_small_gain_gets_no_hint():
    arguments = skipping((64, 4, 48), "fp8", *map(str, range(3, 32, 4)))
    with logged("vllm.overlay") as lines:
        default = start("default", **arguments)
    assert default.tokens() < start("capacity", **arguments).tokens() < 1.25 * default.tokens()
    assert not [line for line in lines if "kv-capacity" in line]


def test_the_read_back_notices_overlapping_blocks():
    engine = start("capacity", **skipping((16, 4, 48), INT8, "7"))
    views = fake("kv_views")
    real = views.layer_views(engine.workers[0])
    first, second = engine.workers[0].cache.kv_cache_groups[0].layer_names[:2]
    views.layer_views = lambda _: real | {second: real[first]}
    assert views.overwritten_layer(engine.workers[0]) == first
