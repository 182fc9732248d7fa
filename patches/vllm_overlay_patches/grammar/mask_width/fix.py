"""guidance masks all of the tokenizer's tokens. The V2 runner's buffer is only as wide as the model."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.compat.scheduler import GrammarManager


def trim_masks(target: Target) -> None:
    probes.sizes_the_bitmask_by_the_tokenizer.require(target)
    target.find("StructuredOutputManager.grammar_bitmask")
    target.after("StructuredOutputManager.grammar_bitmask", _trim)


def _trim(bitmask: Any, manager: GrammarManager) -> Any:
    if bitmask is None or not isinstance(size := manager.vllm_config.model_config.get_vocab_size(), int):
        return None
    # This is a view, since grammar-drafts may still write to the manager's rows.
    return bitmask[:, :words] if bitmask.shape[1] > (words := -(-size // 32)) else None
