"""guidance masks all of the tokenizer's tokens. The V2 runner's buffer is only as wide as the model."""

from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.seams.grammar import START
from vllm_overlay_patches.seams.spying import spy_on

_MEASURED = "_overlay_has_measured_its_masks"


def trim_masks(target: Target) -> None:
    if "def allocate_token_bitmask" not in source_of("vllm.v1.structured_output.backend_guidance"):
        raise NotNeeded("guidance's mask is as wide as the model's vocabulary")
    target.find("StructuredOutputManager.grammar_bitmask")
    START.after(target, "trim", _trim_if_too_wide)


def _trim_if_too_wide(_: None, manager: Any) -> None:
    """Once it has a backend, so that steps pay nothing where the masks fit."""

    def trimmed(masks: Any, *_: object, **__: object) -> Any:
        # A view, since grammar-drafts may still write to the manager's rows.
        return None if masks is None else masks[:, :words]

    if manager.backend is None or hasattr(manager, _MEASURED):
        return
    setattr(manager, _MEASURED, True)
    if isinstance(size := manager.vllm_config.model_config.get_vocab_size(), int):
        words = -(-size // 32)
        if manager.backend.allocate_token_bitmask(1).shape[1] > words:
            spy_on(manager, "grammar_bitmask", trimmed)
