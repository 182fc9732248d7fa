"""A model that only the overlay can start may give wrong text without two other patches."""

from typing import Any

from vllm_overlay import State, patch_statuses
from vllm_overlay.versions import vllm_version
from vllm_overlay_patches.kv_cache.draft_blocks.declaration import PATCH as DRAFT_BLOCKS
from vllm_overlay_patches.kv_cache.planning.geometry import Geometry
from vllm_overlay_patches.kv_cache.prefix_state.declaration import PATCH as PREFIX_STATE


def missing_companion(config: Any, geometry: Geometry) -> str | None:
    """A patch that this model needs on this release, and that is not in force."""
    needed = (
        (DRAFT_BLOCKS, getattr(config.speculative_config, "method", None) == "draft_model"),
        (PREFIX_STATE, geometry.prefix_caching and geometry.recurrent),
    )
    absent = {each.name for each in patch_statuses() if each.broken or each.state is State.OFF}
    return next(
        (
            patch.name
            for patch, matters in needed
            if matters and patch.name in absent and patch.affects(vllm_version())
        ),
        None,
    )
