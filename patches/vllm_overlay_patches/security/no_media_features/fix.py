from collections.abc import Iterator
from typing import Any

from vllm_overlay_patches.hook_points import bodies


@bodies.check
def refuse_features(fields: dict[str, Any], _: object) -> Iterator[tuple[str, str]]:
    if isinstance(features := fields.get("features"), dict) and "mm_hashes" in features:
        yield "features", "is not taken from a request by this server (no-media-features); leave it out"
