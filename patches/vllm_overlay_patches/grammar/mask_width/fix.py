"""guidance masks all of the tokenizer's tokens. The V2 runner's buffer is only as wide as the model."""

from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.seams.scheduler import MASKS


def trim_masks(target: Target) -> None:
    if "def allocate_token_bitmask" not in source_of("vllm.v1.structured_output.backend_guidance"):
        raise NotNeeded("guidance's mask is as wide as the model's vocabulary")
    MASKS.after(target, "trim", _trim)


@only_if("masks is not None and masks.grammar_bitmask.shape[1] != scheduler._overlay_fitting_words")
def _trim(masks: Any, scheduler: Any) -> None:
    """This makes a copy, so it comes after every step that writes to the manager's masks."""
    if masks is not None and isinstance(size := scheduler.vllm_config.model_config.get_vocab_size(), int):
        words, given = -(-size // 32), masks.grammar_bitmask.shape[1]
        if given > words:
            masks.grammar_bitmask = masks.grammar_bitmask[:, :words].copy()
        else:
            scheduler._overlay_fitting_words = given
