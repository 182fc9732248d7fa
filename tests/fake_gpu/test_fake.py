"""The properties of the fake GPU on which the other tests rely."""

import pytest

pytestmark = [pytest.mark.with_fake_gpu, pytest.mark.releases("0.26")]


def capture(function, pool):
    import torch
    from vllm.utils.torch_utils import weak_ref_tensors

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        return graph, weak_ref_tensors(function())


def test_a_replay_runs_no_python_and_reads_the_captured_memory():
    import torch

    inputs = {"values": (captured := torch.ones(2)), "factor": 2}
    graph, output = capture(lambda: inputs["values"].view(1, 2) * inputs["factor"] + 1, "pool")
    captured.fill_(5)
    inputs.update(values=torch.zeros(2), factor=100)
    graph.replay()
    assert output.tolist() == [[11, 11]]


@pytest.mark.parametrize(("other_pool", "survives"), [("pool", False), ("another pool", True)])
def test_a_replay_overwrites_the_outputs_in_its_own_pool(other_pool, survives):
    import torch

    values = torch.ones(2)
    (first, output), (second, _) = (
        capture(lambda: values * 7, "pool"),
        capture(lambda: values * 9, other_pool),
    )
    first.replay()
    second.replay()
    assert (output.tolist() == [7, 7]) == survives


@pytest.mark.parametrize("late", [False, True])
def test_a_copy_to_pinned_memory_has_landed_once_its_event_has(late):
    import torch

    from vllm_overlay_patches.fakes.fake_gpu.copies import copies

    copies.land_late = late
    host, device, event = torch.zeros(1, pin_memory=True), torch.ones(1), torch.cuda.Event()
    host.copy_(device, non_blocking=True)
    event.record()
    device.fill_(2)
    assert host.item() == (0 if late else 1)
    event.synchronize()
    assert host.item() == 1
