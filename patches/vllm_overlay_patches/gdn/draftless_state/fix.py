"""After n accepted tokens a request's state is in its n-th slot, but a step without drafts reads the first.

The state is moved while the attention metadata is built, which is outside any CUDA graph.
"""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from vllm_overlay import Proceed, Target, noting
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.runners import Batch, V1Runner
from vllm_overlay_patches.gdn.draftless_state import counts
from vllm_overlay_patches.hook_points.model_step import ATTENTION_METADATA

_BUILDER = "GDNAttentionMetadataBuilder"
_MOVER, _STEP = "_vllm_overlay_mover", "_vllm_overlay_step"

# The V1 runner while it builds metadata, and whether that is for real requests.
_runner: ContextVar[tuple[V1Runner | None, bool]] = ContextVar("runner", default=(None, True))


def catch_up_before_plain_steps(target: Target) -> None:
    probes.treats_draftless_gdn_steps_as_plain.require(target)
    builder_class = target.get(_BUILDER)

    def note_layers(_: None, builder: Any, kv_cache_spec: Any, layer_names: list[str], device: str) -> None:
        if type(builder) is builder_class and builder.use_spec_decode:  # a subclass has caches of its own
            from vllm_overlay_patches.gdn.draftless_state.states import Mover

            setattr(builder, _MOVER, Mover(kv_cache_spec, layer_names, torch.device(device)))

    target.after(f"{_BUILDER}.__init__", note_layers)
    target.after(f"{_BUILDER}.build", _note_the_step, watch=False)
    if "update_block_table" in vars(builder_class):
        target.after(f"{_BUILDER}.update_block_table", _catch_up, watch=False)


def share_accepted_counts(target: Target) -> None:
    """The V1 runner does not pass the counts to the builder in a step where no request has draft tokens."""
    probes.treats_draftless_gdn_steps_as_plain.require(target)
    ATTENTION_METADATA.around(target, _note_runner)
    counts.keep_across_skipped_steps(target)


def _note_runner(proceed: Proceed[object], runner: V1Runner, num_scheduled_tokens: object) -> object:
    # A dummy run schedules nothing, and may still show the last real step's slots and counts.
    return noting(_runner, (runner, num_scheduled_tokens is not None), proceed)


def _note_the_step(
    metadata: Any,
    builder: object,
    common_attn_metadata: Batch,
    num_accepted_tokens: Tensor | None,
    num_decode_draft_tokens_cpu: Tensor | None,
) -> None:
    if _MOVER in vars(builder):
        drafts = num_decode_draft_tokens_cpu if metadata.num_spec_decodes else None
        setattr(metadata, _STEP, (common_attn_metadata, num_accepted_tokens, drafts))
        _catch_up(None, builder, metadata, common_attn_metadata.block_table_tensor)


def _catch_up(_: object, builder: object, metadata: object, blk_table: Tensor) -> None:
    """A model's later KV cache groups may reuse the first one's metadata, with their own block table."""
    runner, real = _runner.get()
    if real and _MOVER in vars(builder) and _STEP in vars(metadata):
        vars(builder)[_MOVER].catch_up(builder, runner, blk_table, *vars(metadata)[_STEP])
