"""Keeps the multimodal data that the API server leaves out of a request because the engine has cached it."""

import contextlib
import copy
from typing import Any

from cachetools import Cache
from msgspec.structs import replace

from vllm_overlay_patches.compat import media


class Media:
    """The data hangs on the entries of the API server's mirror of that cache, and is evicted with them."""

    def __init__(self, renderer: object) -> None:
        self._mirror = media.mirror_in(renderer)

    def completed(self, request: Any) -> Any:
        """Returns the request with the data of every item, and keeps that of the items which are new."""
        if self._mirror is None or not request.mm_features:
            return request
        features = list(map(copy.copy, request.mm_features))
        for feature, mm_hash in zip(features, media.in_request(request), strict=True):
            with contextlib.suppress(KeyError):
                # The base class's lookup keeps the order of eviction, which must match the engine's.
                mirrored = Cache.__getitem__(self._mirror, mm_hash)
                if feature.data is None:
                    feature.data = vars(mirrored).get("_overlay_data")
                else:
                    mirrored._overlay_data = feature.data
        return replace(request, mm_features=features)
