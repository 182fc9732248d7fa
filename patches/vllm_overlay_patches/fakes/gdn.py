"""vLLM's real GDN layer and metadata builder, with random weights and a runner's cache layout."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from vllm import config as configs
from vllm import forward_context
from vllm.distributed import parallel_state
from vllm.platforms import current_platform
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder
from vllm.v1.kv_cache_interface import MambaSpec

from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.fakes import xpu
from vllm_overlay_patches.fakes.engine import call_with_known

NAME = "model.layers.0.linear_attn"
_HOMES = (
    ("layers.mamba.gdn.qwen_gdn_linear_attn", "QwenGatedDeltaNetAttention"),
    ("layers.mamba.gdn_linear_attn", "GatedDeltaNetAttention"),
    ("models.qwen3_5", "Qwen3_5GatedDeltaNet"),  # in Intel's 0.14 builds, the next one needs FP8 weights
    ("models.qwen3_next", "Qwen3NextGatedDeltaNet"),
)


@functools.cache
def layer_class() -> Any:
    homes = ((f"vllm.model_executor.{module}", name) for module, name in _HOMES)
    module, name = next((module, name) for module, name in homes if _is_the_layer(module, name))
    return getattr(importlib.import_module(module), name)


def _is_the_layer(module: str, name: str) -> bool:
    return "def forward_xpu" in source_of(module) if name == "Qwen3_5GatedDeltaNet" else bool(locate(module))


@dataclasses.dataclass
class Row:
    """One request in one step."""

    request: int
    tokens: int
    context: int = 0
    drafts: int = -1
    """-1 marks a row without draft tokens, as in vLLM's runners."""
    accepted: int = 1
    """The number of tokens that were accepted in the last step."""


@dataclasses.dataclass
class GdnLayer:
    on_xpu: bool = False
    interleaved: bool = False
    drafts: int = 2
    value_size: int = 8
    ranks: int = 1
    dtype: torch.dtype = torch.float32
    module_class: Any = None
    key_size: int = 16
    key_heads: int = 2
    slot_count: int = 64

    def __post_init__(self) -> None:
        torch.set_grad_enabled(False)
        torch.manual_seed(0)
        self.device = torch.device(current_platform.device_type)
        self.sizes = {
            "hidden_size": 32,
            "linear_num_key_heads": self.key_heads * self.ranks,
            "linear_num_value_heads": 2 * self.key_heads * self.ranks,
            "linear_key_head_dim": self.key_size,
            "linear_value_head_dim": self.value_size,
            "linear_conv_kernel_dim": 4,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-6,
        }
        if self.on_xpu:
            xpu.install()
        self.config = configs.VllmConfig(device_config=configs.DeviceConfig(self.device.type))
        if not self.on_xpu:  # there it would turn from the native kernel
            self.config.additional_config = {"gdn_prefill_backend": "triton"}
        self.config.cache_config.enable_prefix_caching = False
        self.config.compilation_config.custom_ops = ["none"]
        self.config.compilation_config.cudagraph_mode = configs.CUDAGraphMode.NONE
        with configs.set_current_vllm_config(self.config):
            self.module = self._new_module()
            self.builder = GDNAttentionMetadataBuilder(self._allocate(), [NAME], self.config, self.device)

    def _new_module(self) -> Any:
        model = SimpleNamespace(**self.sizes, dtype=self.dtype, model_type="qwen3_next")
        self.config.model_config = SimpleNamespace(
            dtype=self.dtype,
            hf_config=model,
            hf_text_config=model,
            max_model_len=512,
            use_mla=False,
            is_moe=False,
        )
        self.config.speculative_config = SimpleNamespace(
            method="mtp",
            num_speculative_tokens=self.drafts,
            parallel_drafting=False,
            prefill_skip_draft_verification=False,
            enable_adaptive_verification=False,
            max_num_new_slots_for_drafting=0,
            use_eagle_block_drop=lambda: False,
        )
        parallel_state._TP = SimpleNamespace(
            world_size=self.ranks, rank_in_group=0, all_reduce=lambda part: part
        )
        type(current_platform).is_xpu = lambda _: self.on_xpu
        module = call_with_known(
            self.module_class or layer_class(),
            config=model,
            vllm_config=self.config,
            prefix=NAME,
            gqa_interleaved_layout=self.interleaved,
            **vars(self.config),  # older layers take its parts
        )
        for name, parameter in module.named_parameters():
            # A slow decay makes a wrong state show.
            parameter.data = torch.randn(parameter.shape) * 0.4 - 2 * (name == "A_log")
            parameter.data = parameter.data if name == "A_log" else parameter.data.to(self.dtype)
        for name, value in vars(
            module
        ).items():  # Intel's layers keep buffers in the one type that they serve
            if isinstance(value, Tensor) and value.dtype == torch.float16:
                setattr(module, name, value.to(self.dtype))
        return module.to(self.device)

    def _allocate(self) -> Any:
        """Both caches are views into one padded page for each slot."""
        shapes = self.module.get_state_shape()
        sizes = [torch.Size(shape).numel() for shape in shapes]
        self.pages = torch.randn(self.slot_count, sum(sizes) + 16).to(self.device, self.dtype)
        parts = self.pages.split([*sizes, 16], dim=1)
        self.caches = tuple(part.view(len(part), *shape) for part, shape in zip(parts, shapes, strict=False))
        by_engine = (
            "virtual_engine" in inspect.getsource(type(self.module)._forward_core) or self.module_class
        )
        self.module.kv_cache = [self.caches] if by_engine else self.caches
        dtypes = (self.dtype, self.dtype)
        return call_with_known(
            MambaSpec, block_size=512, shapes=shapes, dtypes=dtypes, num_speculative_blocks=self.drafts
        )

    def slots(self, request: int) -> list[int]:
        """The slots are deliberately neither in order nor adjacent."""
        return [
            1 + (request * (self.drafts + 1) + column) * 11 % (self.slot_count - 1)
            for column in range(self.drafts + 1)
        ]

    def batch(self, rows: Sequence[Row]) -> Any:
        tokens, contexts, drafts = (_integers(rows, field) for field in ("tokens", "context", "drafts"))
        starts = torch.nn.functional.pad(tokens.cumsum(0), (1, 0)).int()
        return call_with_known(
            CommonAttentionMetadata,
            query_start_loc=starts.to(self.device),
            query_start_loc_cpu=starts,
            seq_lens=(tokens + contexts).to(self.device),
            seq_lens_cpu_upper_bound=tokens + contexts,
            num_reqs=len(rows),
            num_actual_tokens=int(starts[-1]),
            max_query_len=int(tokens.max()),
            max_seq_len=int((tokens + contexts).max()),
            block_table_tensor=torch.tensor([self.slots(row.request) for row in rows]).to(
                self.device, torch.int32
            ),
            slot_mapping=torch.zeros(int(starts[-1]), dtype=torch.long, device=self.device),
            is_prefilling=(drafts < 0) & ((tokens > 1) | (contexts == 0)),
        )

    @contextlib.contextmanager
    def step(self, rows: Sequence[Row]) -> Iterator[Any]:
        metadata = self.builder.build(
            0, self.batch(rows), _integers(rows, "accepted").to(self.device), _integers(rows, "drafts")
        )
        context = SimpleNamespace(
            no_compile_layers={NAME: self.module}, attn_metadata={NAME: metadata}, virtual_engine=0
        )
        with forward_context.override_forward_context(context):
            yield metadata

    def forward(self, rows: Sequence[Row], hidden: Tensor, module: Any = None) -> Tensor:
        """The whole layer. `module` may be a compiled version of it."""
        module = self.module if module is None else module
        with self.step(rows):
            if "output" not in inspect.signature(self.module.forward).parameters:
                return module(hidden)
            module(hidden, output := torch.zeros_like(hidden))
            return output

    def random_projections(self, tokens: int) -> tuple[Tensor, Tensor]:
        heads = 2 * self.key_heads
        widths = heads * (self.key_size + 2 * self.value_size), 2 * heads
        qkvz, ba = (torch.randn(tokens, width).to(self.device, self.dtype) for width in widths)
        return qkvz, ba

    def core_arguments(self, qkvz: Tensor, ba: Tensor) -> tuple[Tensor, ...]:
        """The convolution's input, b, a, and room for the output."""
        out = qkvz.new_zeros(len(qkvz), 2 * self.key_heads, self.value_size)
        return qkvz[:, : -out[0].numel()].clone(), *(half.contiguous() for half in ba.chunk(2, dim=1)), out

    def triton_core(self, rows: Sequence[Row], qkvz: Tensor, ba: Tensor) -> Tensor:
        """Runs what a CUDA worker runs between the projections."""
        arguments = self.core_arguments(qkvz, ba)
        with self.step(rows):
            self.module._forward_core(*arguments)
        return arguments[-1]


def _integers(rows: Sequence[Row], field: str) -> Tensor:
    return torch.tensor([getattr(row, field) for row in rows], dtype=torch.int32)
