import random

import pytest

pytestmark = [pytest.mark.with_fakes, pytest.mark.releases("-0.26")]


def test_each_row_is_its_own_requests_after_any_moves():
    from vllm_overlay_patches.runner.batch_rows.reproduction import Batch

    dice, batch = random.Random(0), Batch()
    for step in range(500):
        for name in [name for name in batch.requests if dice.random() < 0.3]:
            batch.remove(name)
        for index in range(dice.randrange(min(4, 9 - len(batch.requests)))):
            batch.add(f"{step}.{index}", dice.choice([None, [dice.randrange(64)]]), dice.random() < 0.3)
        batch.check()
        if len(batch.requests) > 1:
            batch.rows.swap_states(*dice.sample(range(len(batch.requests)), 2))
        batch.check()
    assert batch.requests
