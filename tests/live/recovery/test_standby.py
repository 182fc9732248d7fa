"""A real server's engine dies while a standby is ready. Every reply must stay the same."""

import psutil
import pytest

from tests.live.recovery.clients import assert_the_same, completion, engines_of, replies_to
from tests.monitoring.queries import unknown_to

REQUESTS = [
    completion("Count", logprobs=1, stream=True),
    completion("Dice", temperature=1.0, seed=5, n=2),
    completion("Spell", structured_outputs={"regex": "abcdefghijkl"}),
]
GROWTH_IN_MEGABYTES = 50
"""An engine of this server takes several hundred."""


def take_over(server, faults, fault, undisturbed):
    """Returns the server's memory and number of processes once the standby was ready."""
    server.wait_for_the_standby()
    standbys, held = server.processes("EngineStandby"), (server.megabytes(), len(server.processes()))
    faults.once(fault, after_steps=4)
    assert_the_same(replies_to(server, REQUESTS), undisturbed)
    assert set(engines_of(server)) & set(standbys)
    return held


@pytest.mark.mainly_on("newest")
def test_five_takeovers_in_a_row(serve):
    with serve("llama", enable="engine-standby") as (server, faults):
        undisturbed = replies_to(server, REQUESTS)
        kinds = ("kill", "device_error", "crash", "kill", "kill")
        megabytes, processes = zip(
            *(take_over(server, faults, each, undisturbed) for each in kinds), strict=True
        )
        assert not unknown_to(server.http.get("/metrics").text)
        assert server.metric("overlay_restarts_total") == len(kinds)
        assert max(megabytes[2:]) - megabytes[1] < GROWTH_IN_MEGABYTES and len(set(processes)) == 1
        server.wait_for_the_standby()
        everything = server.processes()
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert not psutil.wait_procs(everything, timeout=30)[1]


@pytest.mark.in_full_runs
@pytest.mark.parametrize(
    "options", [{"tensor_parallel_size": 2}, {"data_parallel_size": 2, "api_server_count": 2}], ids=str
)
def test_several_ranks(serve, options):
    with serve("llama", ranks=2, enable="engine-standby", **options) as (server, faults):
        take_over(server, faults, "kill", replies_to(server, REQUESTS))
