"""Random speculative steps for the GDN fallback, without vLLM."""

import importlib
from dataclasses import dataclass, replace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from vllm_overlay_patches.fakes import recurrence
from vllm_overlay_patches.gdn import fallback, trial

QWEN_9B = {"key_heads": 16, "value_heads": 32, "key_size": 128, "value_size": 128}


@dataclass
class Step:
    lengths: list
    """Tokens of each request. A request with none is padding."""
    columns: int
    key_heads: int = 2
    value_heads: int = 4
    key_size: int = 16
    value_size: int = 8
    width: int = 4
    interleaved: bool = False
    bias: bool = False
    other_tokens: int = 0
    pad_slot: int = 0
    dtype: torch.dtype = torch.float32
    state_dtype: torch.dtype = torch.float32
    conv_dtype: torch.dtype | None = None
    device: str = "cpu"
    seed: int = 0

    def __post_init__(self):
        torch.manual_seed(self.seed)
        batch, heads = len(self.lengths), self.value_heads
        channels = 2 * self.key_heads * self.key_size + heads * self.value_size
        slots, tokens = batch * self.columns + 3, sum(self.lengths) + self.other_tokens
        self.layer = fallback.Layer(
            *(self.key_heads, heads, self.key_size, self.value_size, self.interleaved),
            conv_weight=self._random(channels, self.width) / 2,
            conv_bias=self._random(channels) if self.bias else None,
            activation="silu",
            a_log=self._random(heads).float() - 2,
            dt_bias=self._random(heads),
            conv_state=self._pages(
                slots, (self.width - 2 + self.columns, channels), self.conv_dtype or self.dtype
            ),
            recurrent_state=self._pages(slots, (heads, self.value_size, self.key_size), self.state_dtype),
        )
        lengths = torch.tensor(self.lengths)
        table = 1 + torch.randperm(slots - 1)[: batch * self.columns].view(batch, -1)
        self.slots = table.masked_fill(lengths[:, None] == 0, self.pad_slot).int().to(self.device)
        self.starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int().to(self.device)
        self.accepted = torch.randint(0, self.columns + 1, (batch,)).int().to(self.device)
        self.positions = torch.randperm(tokens)[: sum(self.lengths)].sort().values.to(self.device)
        self.qkvz = self._random(tokens, channels + heads * self.value_size)
        self.ba = self._random(tokens, 2 * heads)
        self.out, self.z = (self._random(tokens, heads, self.value_size) for _ in range(2))

    def _random(self, *shape):
        return torch.randn(shape).to(self.device, self.dtype)

    def _pages(self, slots, shape, dtype):
        size = torch.Size(shape).numel()
        return torch.randn(slots, size + 64).to(self.device, dtype)[:, :size].view(slots, *shape)

    def plan(self):
        return fallback.Plan(self.starts, self.slots, self.accepted, self.positions, self.width)

    def run(self, plan=None, plain=False):
        fallback.step(self.layer, plan or self.plan(), self.qkvz, self.ba, self.out, plain)
        fallback.copy_output_gate(self.layer, self.qkvz, self.z)

    def run_loop(self):
        qkvz, ba, out = (each[self.positions] for each in (self.qkvz, self.ba, self.out))
        recurrence.drafts(self.layer, self.starts, self.slots, self.accepted, qkvz, ba, out)
        self.out[self.positions] = out
        self.z.copy_(recurrence.unpack(self.layer, self.qkvz, self.ba)[1])

    def results(self):
        return [self.out, self.z, self.layer.conv_state, self.layer.recurrent_state]


def largest_differences(step, plain=False):
    """Between the fallback and the loop, for each of the results, as shares of its largest value."""
    before = [each.clone() for each in step.results()]
    step.run_loop()
    expected = [each.clone() for each in step.results()]
    for result, start in zip(step.results(), before, strict=True):
        result.copy_(start)
    step.run(plain=plain)
    return [
        float((got.float() - wanted.float()).abs().max().nan_to_num(torch.inf) / wanted.abs().max())
        for got, wanted in zip(step.results(), expected, strict=True)
    ]


def always_run(way):
    """Without the trial, which would put torch in the place of a wrong kernel."""
    if way == "triton":
        importlib.import_module("vllm_overlay_patches.fakes.interpreter").switch_on()
        fallback.has_triton = lambda _: True
    trial.passes = lambda *_: way != "torch"


def launches_of(step):
    """On an accelerator whose kernels have passed their trial. On the meta device a wait would raise."""
    from triton.runtime import JITFunction

    step = replace(step, device="meta")
    with mock.patch.object(trial, "passes"), mock.patch.object(JITFunction, "run") as launch:
        step.run(plan := step.plan())
        launch.reset_mock()
        with OperationCounter() as counter:
            step.run(plan)
    return counter.operations + launch.call_count


class OperationCounter(TorchDispatchMode):
    """Counts what would launch a kernel or allocate, and what would wait for the device."""

    operations = syncs = 0

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            self.syncs += 1
        elif not operation.is_view and operation is not torch.ops.aten._unsafe_view.default:
            self.operations += 1
        return operation(*args, **(kwargs or {}))
