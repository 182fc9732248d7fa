"""guidance masks all of the tokenizer's tokens. The V2 runner's buffer is only as wide as the model."""

from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.seams.grammar import START
from vllm_overlay_patches.seams.spying import spy_on

_WATCHED = "_overlay_masks_are_watched"


def trim_masks(target: Target) -> None:
    if "def allocate_token_bitmask" not in source_of("vllm.v1.structured_output.backend_guidance"):
        raise NotNeeded("guidance's mask is as wide as the model's vocabulary")
    target.find("StructuredOutputManager.grammar_bitmask")
    START.after(target, "trim", _watch_the_masks)


def _watch_the_masks(_: None, manager: Any) -> None:
    """Only until one has fitted, so that other servers' steps pay nothing."""

    def trimmed(masks: Any, *_: object, **__: object) -> Any:
        if masks is None or not isinstance(size := manager.vllm_config.model_config.get_vocab_size(), int):
            return masks
        if masks.shape[1] > (words := -(-size // 32)):
            return masks[:, :words]  # a view, since grammar-drafts may still write to the manager's rows
        stop()
        return masks

    if manager.backend is not None and not hasattr(manager, _WATCHED):
        setattr(manager, _WATCHED, True)
        stop = spy_on(manager, "grammar_bitmask", trimmed)
