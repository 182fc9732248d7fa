"""When an engine stops as stock does."""

import pytest

from tests.support.recovery import alone, break_allocation, is_bad, params, recoveries, start_engine

pytestmark = pytest.mark.with_fakes


def stops(client, messages):
    """Why it does."""
    with pytest.raises(Exception) as raised:
        client.run()
    assert type(raised.value).__name__ != "NeverEnds"
    return messages[-1].removeprefix("vllm-overlay: the engine cannot recover, because ")


@pytest.mark.parametrize("is_the_same", [True, False])
def test_a_flood_of_bad_requests_neither_stops_the_engine_nor_starves_others(is_the_same):
    client, messages = start_engine(batch_size=8)
    calm = alone(client, "Good", 300)
    break_allocation(is_bad)
    good, sent = client.add("Good", params(300)), 0
    while not client.endings(good):
        if sent == 0 or client.endings(f"bad {sent}"):
            sent += 1
            client.add("Bad" if is_the_same else f"Bad {sent}", request_id=f"bad {sent}")
        client.step()
        assert sent < (400 if is_the_same else 8)
    for index in range(40):
        client.add("Bad" if is_the_same else f"Worse {index}", request_id=f"bad again {index}")
        client.run()
        assert client.endings(f"bad again {index}") == ["error"]
    assert client.tokens(good) == calm == alone(client, "Good", 300)
    assert recoveries(messages) <= 8 or not is_the_same


def test_an_engine_that_can_serve_nothing_stops():
    client, messages = start_engine()
    break_allocation(lambda _: True)
    client.add("Anything")
    assert stops(client, messages) == "it cannot serve the plainest request"


def test_an_engine_that_serves_only_the_plainest_request_stops():
    from vllm_overlay_patches.engine.recovery import budget

    budget.CULPRITS_IN_A_ROW = 5
    client, messages = start_engine()
    break_allocation(lambda request: "canary" not in request.request_id)
    for index in range(6):
        client.add(f"Prompt {index}")
    assert stops(client, messages) == "5 requests in a row have broken it, and none was served"


def test_recoveries_are_limited():
    client, messages = start_engine()
    struck = set()
    break_allocation(lambda request: request.request_id not in struck and not struck.add(request.request_id))
    for _ in range(20):
        assert len(alone(client, "Prompt")) == 12
    client.add("One too many")
    assert stops(client, messages) == "it has recovered 20 times in 600 s"


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA error: an illegal memory access")])
def test_a_device_error_stops_the_engine(error):
    client, messages = start_engine()

    def fail(_):
        raise error

    client.runner._follow = fail
    client.add("Anything")
    assert "may have come from the device" in stops(client, messages) and not recoveries(messages)


def test_a_device_that_no_longer_answers_stops_the_engine():
    import torch

    client, messages = start_engine()
    client.runner.device = torch.device("cuda")
    break_allocation(lambda _: True, times=1)
    client.add("Anything")
    assert stops(client, messages).startswith("rank 0 cannot go on, since its device does not answer")


@pytest.mark.parametrize(
    "path, value, named",
    [
        ("model_config.enable_prompt_embeds", True, "prompt embeddings"),
        ("parallel_config.nnodes", 2, "several machines"),
        ("scheduler_config.scheduler_cls", "plugin", "Plugins"),
        ("kv_transfer_config", "connector", "a KV connector"),
    ],
)
def test_an_engine_of_a_kind_not_shown_stops_as_on_stock(path, value, named):
    from vllm.config import KVTransferConfig
    from vllm.v1.core.sched.scheduler import Scheduler

    made = {
        "plugin": type("Plugins", (Scheduler,), {}),
        "connector": KVTransferConfig(kv_connector="ExampleConnector", kv_role="kv_both"),
    }
    part, _, name = path.rpartition(".")

    def configure(config):
        setattr(getattr(config, part) if part else config, name, made.get(value, value))

    client, messages = start_engine(configure=configure)
    break_allocation(lambda _: True, times=1)
    client.add("Anything")
    assert stops(client, messages).endswith(named) and len(messages) == 1
