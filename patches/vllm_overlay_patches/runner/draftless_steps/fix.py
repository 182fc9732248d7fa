"""The V1 runner passes accepted counts to Mamba builders only in a step where some request has drafts."""

import sys

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.runners import V1Runner
from vllm_overlay_patches.hook_points.model_step import ATTENTION_METADATA


class _Layers:
    def __init__(self, runner: V1Runner) -> None:
        module = sys.modules["vllm.v1.attention.backends.mamba_attn"]
        builders = (group.get_metadata_builder() for groups in runner.attn_groups for group in groups)
        self.need_counts = any(
            isinstance(each, module.BaseMambaAttentionMetadataBuilder) for each in builders
        )


def always_pass_accepted_counts(target: Target) -> None:
    probes.withholds_counts_without_drafts.require(target)
    ATTENTION_METADATA.around(target, _build_as_with_drafts)


def _build_as_with_drafts(
    proceed: Proceed[object], runner: V1Runner, use_spec_decode: bool, num_scheduled_tokens: object
) -> object:
    is_dummy_run = num_scheduled_tokens is None
    if use_spec_decode or is_dummy_run or not runner.speculative_config:
        return proceed()
    if not attached(runner, _Layers, runner).need_counts:
        return proceed()
    runner.num_decode_draft_tokens.np.fill(-1)  # vLLM's mark for a row without drafts
    return proceed(use_spec_decode=True)
