"""After n accepted tokens a request's state is in its n-th slot, but a step without drafts reads the first.

The state is moved there while the step's metadata is built, which is outside any captured graph. The step
then runs on the same kernels as on stock.
"""

import inspect
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch

from vllm_overlay import NotFound, Target, Unrecognised
from vllm_overlay.modules import locate
from vllm_overlay.target import Function

_BUILDER_MODULE = "vllm.v1.attention.backends.gdn_attn"
_BUILDER = "GDNAttentionMetadataBuilder"
# A builder that adds up the drafts takes a batch with none for a plain one. Its runners mark rows to match.
_ADDS_UP_DRAFTS = re.compile(r"num_decode_draft_tokens_cpu\[[^\]]*\]\s*\.sum\(\)")
_MOVER, _PLAIN_STEPS, _STEP = "_vllm_overlay_mover", "_vllm_overlay_plain_steps", "_vllm_overlay_step"
# Looking costs a few launches, so a server that has stopped drafting stops looking.
_PLAIN_STEPS_CHECKED = 64

# The V1 runner while it builds metadata, and whether that is for real requests.
_runner: ContextVar[tuple[Any, bool] | None] = ContextVar("runner", default=None)


def _require_the_fault() -> None:
    if not _ADDS_UP_DRAFTS.search(Path(locate(_BUILDER_MODULE) or "").read_text(encoding="utf-8")):
        raise NotFound("the GDN builder is not found to take a batch without drafts for a plain one")


def catch_up_before_plain_steps(target: Target) -> None:
    _require_the_fault()
    builder_class = target.get(_BUILDER)

    def noting_the_layers(stock_init: Function) -> Function:
        def __init__(self: Any, kv_cache_spec: Any, layer_names: Any, *args: Any, **kwargs: Any) -> None:
            stock_init(self, kv_cache_spec, layer_names, *args, **kwargs)
            if type(self) is builder_class and self.use_spec_decode:  # a subclass has caches of its own kind
                from vllm_overlay_patches.gdn.draftless_state.states import Mover

                device = torch.device(kwargs["device"] if "device" in kwargs else args[1])
                vars(self).update({_MOVER: Mover(kv_cache_spec, layer_names, device), _PLAIN_STEPS: 0})

        return __init__

    def catching_up(stock_build: Function) -> Function:
        def build(
            self: Any,
            common_prefix_len: int,
            common_attn_metadata: Any,
            num_accepted_tokens: Any = None,
            num_decode_draft_tokens_cpu: Any = None,
            *args: Any,
            **kwargs: Any,
        ) -> Any:
            batch, accepted, drafts = common_attn_metadata, num_accepted_tokens, num_decode_draft_tokens_cpu
            metadata = stock_build(self, common_prefix_len, batch, accepted, drafts, *args, **kwargs)
            if _MOVER in vars(self):
                step = batch, accepted, drafts if metadata.num_spec_decodes else None
                setattr(metadata, _STEP, step)
                _catch_up(self, batch.block_table_tensor, *step)
            return metadata

        return build

    def catching_up_too(stock_update: Function) -> Function:
        """A model's later groups may take the first one's metadata, with a block table of their own."""

        def update_block_table(self: Any, metadata: Any, blk_table: Any, *args: Any, **kwargs: Any) -> Any:
            updated = stock_update(self, metadata, blk_table, *args, **kwargs)
            if _MOVER in vars(self) and _STEP in vars(metadata):
                _catch_up(self, blk_table, *vars(metadata)[_STEP])
            return updated

        return update_block_table

    parameters = [
        "common_prefix_len",
        "common_attn_metadata",
        "num_accepted_tokens",
        "num_decode_draft_tokens_cpu",
    ]
    construction = ["self", "kv_cache_spec", "layer_names", "vllm_config", "device"]
    target.wrap(f"{_BUILDER}.__init__", noting_the_layers, construction)
    target.wrap(f"{_BUILDER}.build", catching_up, ["self", *parameters])
    if "update_block_table" in vars(builder_class):
        target.wrap(f"{_BUILDER}.update_block_table", catching_up_too, ["self", "metadata", "blk_table"])


def share_accepted_counts(target: Target) -> None:
    """The V1 runner keeps them from the builder in a step where no request has drafts."""
    _require_the_fault()
    path = "GPUModelRunner._build_attention_metadata"
    if "num_scheduled_tokens" not in inspect.signature(target.get(path)).parameters:
        raise Unrecognised(f"{path} does not tell a real step from a dummy one")

    def noting_the_runner(stock_build: Function) -> Function:
        def _build_attention_metadata(self: Any, *args: Any, **kwargs: Any) -> Any:
            # A dummy run schedules nothing, and may still show the last real step's slots and counts.
            noted = _runner.set((self, kwargs.get("num_scheduled_tokens") is not None))
            try:
                return stock_build(self, *args, **kwargs)
            finally:
                _runner.reset(noted)

        return _build_attention_metadata

    target.wrap(path, noting_the_runner, ["self"])
    target.watch_subclasses("GPUModelRunner")


def _catch_up(builder: Any, table: Any, batch: Any, accepted: Any, drafts: Any) -> None:
    """`drafts` is None if no row runs as speculative."""
    from vllm_overlay_patches.gdn.draftless_state import states

    runner, real = _runner.get() or (None, True)
    if not real:
        return
    plain_steps = 0 if drafts is not None else vars(builder)[_PLAIN_STEPS] + 1
    vars(builder)[_PLAIN_STEPS] = plain_steps
    if plain_steps > _PLAIN_STEPS_CHECKED or (accepted is None and runner is None):
        return
    if len(rows := states.plain_decode_rows(batch, drafts)):
        counts = states.counts_in(runner) if accepted is None else accepted
        vars(builder)[_MOVER].move_to_first_slot(builder, table, batch.seq_lens, rows, counts)
