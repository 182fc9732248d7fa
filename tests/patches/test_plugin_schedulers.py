"""Under a scheduler that does not go through a patch, the patch says so, and errors are as on stock."""

import inspect
import os

import pytest

from tests.support.catalogue import is_needed
from tests.support.packages import logged, status_of
from vllm_overlay import StrictModeError

pytestmark = pytest.mark.with_fakes


def use_scheduler(**methods):
    """Each of `methods` makes an override from the method of vLLM's scheduler."""
    from vllm_overlay_patches.fakes import engine

    own = {name: make(getattr(engine.Scheduler, name)) for name, make in methods.items()}
    engine.Scheduler = type("Plugins", (engine.Scheduler,), own)


def with_a_broken_matcher(method):
    from vllm_overlay_patches.fakes.answers import CHATTER, asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.requests.containment.reproduction import Injected, break_matcher

    engine = ScriptedEngine()
    request = engine.add(asking_for(), CHATTER)
    engine.step()
    break_matcher(request, method, Injected())
    return engine, request, Injected


def passing_on(inherited):
    return lambda *args: inherited(*args)


def never_passing_on(inherited):
    """It could, for all that its code shows."""
    own = inspect.unwrap(inherited)
    return lambda *args: (own if args else inherited)(*args)


@pytest.mark.parametrize("method", ["fill_next_token_bitmask", "accept_token"])
@pytest.mark.parametrize("override", [inspect.unwrap, never_passing_on])
def test_an_error_is_raised_where_nothing_would_end_its_request(method, override):
    use_scheduler(update_from_output=override)
    engine, _, injected = with_a_broken_matcher(method)
    with pytest.raises(injected):
        engine.run()


@pytest.mark.parametrize("method", ["fill_next_token_bitmask", "accept_token"])
def test_an_override_that_passes_the_call_on_keeps_containment(method):
    from vllm_overlay_patches.requests.containment.reproduction import ends_alone

    use_scheduler(update_from_output=passing_on, schedule=passing_on)
    with logged() as warnings:
        engine, request, _ = with_a_broken_matcher(method)
        ends_alone(engine, request, [])
    assert not warnings and status_of("request-containment").state == "applied"


FOLLOW_PLANS = {
    *("cancelled-chunks", "empty-chunks", "failed-loads", "image-sizes", "nan-logits"),
    *("pause-blocks", "preempted-output", "queue-deadlock", "streaming-turns"),
}


@pytest.mark.parametrize(
    ("method", "bypassed"),
    [
        ("update_from_output", {"request-containment", "request-counts", "grammar-drafts", *FOLLOW_PLANS}),
        ("schedule", {"grammar-streaming", "adapter-slots", *FOLLOW_PLANS}),
        ("_free_blocks", {"kv-abort-race"}),
        ("_mamba_block_aligned_split", {"kv-prefix-state", "empty-chunks", "padded-rows"}),
    ],
)
def test_a_bypassed_patch_is_not_called_applied(method, bypassed):
    from vllm_overlay import patch_statuses
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    use_scheduler(**{method: inspect.unwrap})
    with logged() as warnings:
        ScriptedEngine(), ScriptedEngine()
    bypassed = set(filter(is_needed, bypassed))
    if "kv-prefix-state" in bypassed:
        bypassed.add("kv-page-size")  # whose step on that method is needed on the same releases
    assert {each.name for each in patch_statuses() if each.broken} == bypassed
    off = [each for each in warnings if " is off: it requires kv-prefix-state" in each]
    assert any("empty-chunks" in each for each in off) == ("kv-prefix-state" in bypassed)
    assert [f"Plugins has its own {method}" in each for each in warnings if each not in off] == [True] * len(
        bypassed
    )


def test_strict_mode_refuses_such_a_scheduler():
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    os.environ["VLLM_OVERLAY_STRICT"] = "1"
    use_scheduler(schedule=inspect.unwrap)
    with pytest.raises(StrictModeError, match="VLLM_OVERLAY_DISABLE=grammar-streaming"):
        ScriptedEngine()


def test_a_grammar_that_another_kind_of_scheduler_drives_behaves_as_on_stock():
    import torch

    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    engine, request, injected = with_a_broken_matcher("accept_token")
    manager = engine.scheduler.structured_output_manager
    with pytest.raises(injected):
        if hasattr(manager, "accept_tokens"):
            manager.accept_tokens(request, [9])
        else:
            request.structured_output_request.grammar.accept_tokens(request.request_id, [9])
    guided, mask = ScriptedEngine(backend="guidance").compile_grammar(asking_for()), torch.zeros(1, 93).int()
    guided.ll_matcher.consume_token(9)
    guided.fill_bitmask(mask, 0)
    assert guided.printed_error and mask.any()
