"""Whole engines on the fake GPU. Each patch's reproduction has its own fault; these look wider."""

import importlib

import pytest

from tests.fake_gpu.setups import SETUPS
from tests.support.switches import stock

pytestmark = pytest.mark.with_fake_gpu
# Each takes about ten seconds. `python -m tests.fake_gpu` plays them all, with more seeds.
SHARES = {
    "0.19": {"gdn, MTP, caching": 0, "short conv, n-grams": 1},
    "0.20": {"mamba2, n-grams, caching": 2, "LoRA": 0},
    "0.26": {"mamba2, n-grams": 1, "sliding window, V2": 2},
    "newest": {"mamba2, n-grams": 1},
}


def fake(module):
    return importlib.import_module(f"vllm_overlay_patches.fakes.fake_gpu.{module}")


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=pytest.mark.releases(release), id=f"{name} on {release}")
        for release, share in SHARES.items()
        for name, seed in share.items()
    ],
)
def test_seeded_traffic_is_answered_as_by_one_prefill(name, seed):
    assert importlib.import_module("tests.fake_gpu.traffic").wrong_answers(SETUPS[name], [seed]) == []


@pytest.mark.releases("0.26")
@pytest.mark.parametrize("options", [{}, {"enable_prefix_caching": True, "late_copies": True}], ids=str)
def test_stock_moves_rows_rightly_where_an_h100_did(options):
    """The card met the race only with prefix caching, and it takes a copy that lands early."""
    engines = fake("engine")
    with stock():
        engine = engines.Engine("gdn", "V1", "mtp", **options)
        engine.add(engines.text(2), tokens=2)
        moved = engine.add(engines.text(4, seed=1), tokens=5, only=engines.DRAFT)
        engine.step(2)
        engine.add(engines.text(2, seed=2), tokens=1)
        assert engine.error_of(moved) < engines.TOLERANCE


@pytest.mark.releases("0.26")
@pytest.mark.parametrize("runner", ["V1", "V2"])
def test_decodes_and_last_prompt_tokens_keep_their_full_graphs(runner):
    engines = fake("engine")
    engine = engines.Engine("mamba2", runner, max_num_batched_tokens=16)
    layer, calls = engine.runner.get_model().model.layers[0].mamba, []
    layer.register_forward_pre_hook(lambda *_: calls.append(None))
    reply = engine.add(engines.text(17), tokens=3)
    engine.finish()
    assert len(calls) == 1  # only the first chunk ran any Python, so the other three steps were replays
    assert engine.error_of(reply) < engines.TOLERANCE


@pytest.mark.releases("0.26")
def test_a_short_chunk_of_recomputed_output_is_a_prefill_beside_speculation():
    engines, queues = fake("engine"), importlib.import_module("vllm_overlay_patches.compat.queues")
    engine = engines.Engine("mamba2", "V1", "ngram", long_prefill_token_threshold=6, enforce_eager=True)
    engine.add(engines.text(4, seed=1), tokens=8)
    resumed = engine.add(engines.text(6), tokens=5)
    engine.step(2)
    queues.preempt(engine.core.scheduler, engine.core.scheduler.running[1])
    assert engine.error_of(resumed) < engines.TOLERANCE
