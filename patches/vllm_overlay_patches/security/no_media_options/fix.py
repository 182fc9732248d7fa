from collections.abc import Iterator
from typing import Any

from vllm_overlay_patches.hook_points import bodies


@bodies.check
def refuse_options(fields: dict[str, Any], _: object) -> Iterator[tuple[str, str]]:
    for name in ("mm_processor_kwargs", "media_io_kwargs"):
        if name in fields:
            yield name, "is not taken from a request by this server (no-media-options); leave it out"
