"""The fallback against a loop over requests and tokens, in torch and in Triton's interpreter."""

import dataclasses
import random
import sys

import pytest

from tests.support.installs import run

pytestmark = [pytest.mark.before_vllm, pytest.mark.releases("0.20, newest")]
# As shares of the largest value. A half type is allowed about two of its rounding steps.
TOLERANCE = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
WAYS = {"torch": 40, "triton": 8}
"""And how many seeds each takes."""
TYPES = [
    ("float32", "float32", "float32"),
    ("bfloat16", "bfloat16", "bfloat16"),
    ("bfloat16", "float32", "bfloat16"),
    ("bfloat16", "float32", "float32"),
    ("float16", "float16", "float16"),
    ("float16", "float32", "float16"),
]
HALF_TYPE = {"triton": "float16"}
"""Triton's interpreter has no bf16."""


def random_step(seed, **fixed):
    from tests.support.gdn import Step

    draw = random.Random(seed)
    columns, key_heads = 1 + draw.randint(1, 8), draw.choice([1, 2, 3])
    lengths = [draw.randint(0, columns) for _ in range(draw.randint(0, 9))]
    lengths.insert(draw.randint(0, len(lengths)), draw.randint(1, columns))
    drawn = {
        "key_heads": key_heads,
        "value_heads": key_heads * draw.choice([1, 2, 3]),
        "width": draw.choice([2, 4, 4]),
        "interleaved": draw.random() < 0.5,
        "bias": draw.random() < 0.5,
        "other_tokens": draw.choice([0, 7]),
        "pad_slot": draw.choice([0, -1]),
    }
    return Step(lengths, columns, seed=seed, **drawn | fixed)


@pytest.mark.parametrize(
    ("way", "inputs", "state", "window"),
    [(way, *each) for way in WAYS for each in TYPES if each[0] in ("float32", HALF_TYPE.get(way, each[0]))],
)
def test_random_steps_match_the_loop(way, inputs, state, window):
    import torch

    from tests.support.gdn import always_run, largest_differences

    always_run(way)
    types = {"dtype": inputs, "state_dtype": state, "conv_dtype": window}
    for seed in range(WAYS[way]):
        step = random_step(seed, **{name: getattr(torch, kind) for name, kind in types.items()})
        out, z, conv, recurrent = largest_differences(step)
        assert out < TOLERANCE[inputs] and recurrent < TOLERANCE[state] and z == conv == 0, seed


@pytest.mark.parametrize("way", WAYS)
def test_nothing_else_is_written_and_a_poisoned_request_harms_no_other(way):
    import torch

    from tests.support.gdn import always_run

    always_run(way)
    for seed in range(WAYS[way]):
        step = random_step(seed, other_tokens=3)
        rows = [(own[:length], length) for own, length in zip(step.slots.tolist(), step.lengths, strict=True)]
        own_slots = {
            "conv_state": [own[0] for own, _ in rows if own],
            "recurrent_state": [slot for own, _ in rows for slot in own],
        }
        victim = next(row for row, length in enumerate(step.lengths) if length)
        poisoned = step.positions[step.starts[victim] : step.starts[victim + 1]]
        step.qkvz[poisoned] = step.ba[poisoned] = torch.nan
        pages = {name: getattr(step.layer, name)._base for name in own_slots}
        before, out = {name: page.clone() for name, page in pages.items()}, step.out.clone()
        step.run()
        for name, page in pages.items():
            changed = (page != before[name]).any(1).nonzero().flatten().tolist()
            assert set(changed) <= set(own_slots[name]), (seed, name)
            assert page[:, -64:].equal(before[name][:, -64:])
        assert (step.out != out).flatten(1).any(1).nonzero().flatten().equal(step.positions)
        assert step.out.isnan().flatten(1).any(1).nonzero().flatten().equal(poisoned)


@pytest.mark.parametrize("way", WAYS)
def test_heads_that_take_several_tiles_and_do_not_fill_the_last(way):
    from tests.support.gdn import Step, always_run, largest_differences

    always_run(way)
    step = Step([2, 0, 3], 3, key_size=72, value_size=42, interleaved=True, bias=True)
    assert max(largest_differences(step)) < TOLERANCE["float32"]


def test_a_batch_beyond_the_scratch_is_done_in_parts():
    from tests.support.gdn import Step, largest_differences
    from vllm_overlay_patches.gdn import fallback

    step = Step([3, 1, 0, 2, 3, 3, 2], 3)
    fallback.SCRATCH_BYTES = 2 * step.layer.recurrent_state[0].nbytes
    assert max(largest_differences(step, plain=True)) < TOLERANCE["float32"]


@pytest.mark.parametrize("state", ["float32", "bfloat16"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_an_accelerator_never_waits_and_runs_as_much_for_any_batch(state, interleaved):
    """The meta device holds no values, so anything that needed one on the host would raise."""
    import torch

    from tests.support.gdn import OperationCounter, Step, launches_of

    counts = set()
    for batch in (2, 8, 32):
        types = {"dtype": torch.bfloat16, "state_dtype": getattr(torch, state)}
        step = Step([3] * batch, 3, interleaved=interleaved, device="meta", **types)
        step.run(plan := step.plan())
        with OperationCounter() as counter:
            step.run(plan)
        counts.add((launches_of(step), counter.operations))
    ((with_kernels, in_torch),) = counts
    assert with_kernels == 4 and in_torch <= 60


@pytest.mark.parametrize(
    ("field", "change", "complaint"),
    [
        ("conv_state", "transposed", r"convolution cache is \(96, 5\), and must be"),
        ("conv_state", "without draft rows", r"convolution cache is \(3, 96\), and must be \(5, 96\)"),
        ("recurrent_state", "transposed", r"recurrent cache is \(4, 16, 8\), and must be \(4, 8, 16\)"),
        ("recurrent_state", "quantized", "torch.int8"),
        ("activation", "gelu", "'gelu'"),
    ],
)
def test_an_unknown_layout_is_refused_before_anything_is_written(field, change, complaint):
    from tests.support.gdn import Step

    changes = {
        "transposed": lambda cache: cache.mT,
        "without draft rows": lambda cache: cache[:, :3],
        "quantized": lambda cache: cache.char(),
        "gelu": lambda _: "gelu",
    }
    step = Step([3, 2], 3)
    step.layer = dataclasses.replace(step.layer, **{field: changes[change](getattr(step.layer, field))})
    before = [each.clone() for each in step.results()]
    with pytest.raises(ValueError, match=complaint):
        step.run()
    assert all(now.equal(then) for now, then in zip(step.results(), before, strict=True))


def test_the_fallback_needs_only_torch():
    code = """
import sys, torch
before = set(sys.modules)
import vllm_overlay_patches.gdn.fallback
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
"""
    assert run(sys.executable, "-c", code).stdout.split() == ["vllm_overlay", "vllm_overlay_patches"]
