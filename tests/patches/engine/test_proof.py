"""A seeded sample of the line-by-line proof."""

import pytest

pytestmark = pytest.mark.with_fakes


@pytest.mark.parametrize("engine", range(4))
def test_a_fault_at_any_line_is_only_a_pause(engine):
    from tests.recovery.proof import ENGINES, prove

    result = prove(list(ENGINES)[engine], sample=40, seed=engine)
    assert result.problems == [] and result.tried >= 38 and result.lines > 1000


def test_the_proof_sees_a_replay_that_keeps_the_prefix_cache():
    from tests.recovery.proof import prove
    from vllm_overlay_patches.engine.recovery.supervisor import Supervisor

    replace = Supervisor._replace_scheduler

    def keep_the_blocks(supervisor):
        blocks = supervisor._engine.scheduler.kv_cache_manager
        for request in list(supervisor._engine.scheduler.requests.values()):
            blocks.free(request)
        replace(supervisor)
        supervisor._engine.scheduler.kv_cache_manager = blocks

    Supervisor._replace_scheduler = keep_the_blocks
    assert any("answers changed" in each for each in prove("synchronous", ["first"], sample=40).problems)
