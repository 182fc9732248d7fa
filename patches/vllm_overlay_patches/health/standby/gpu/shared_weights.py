"""Exchanges a weight that a standby has loaded for the serving engine's copy, if their bytes are the same.

Weights are found by their contents, so tied weights, drafters and quantised layouts need no special care.
"""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import torch

from vllm_overlay_patches.health.standby import fingerprints
from vllm_overlay_patches.health.standby.gpu import storages
from vllm_overlay_patches.health.standby.gpu.arena import Arena

_BYTES_COMPARED_AT_ONCE = 32 << 20


class SharedWeights:
    def __init__(self, arena: Arena, offsets: dict[str, list[int]]) -> None:
        self._arena = arena
        self._unclaimed = {digest: list(each) for digest, each in offsets.items()}
        self.replaced: WeakKeyDictionary[storages.Storage, torch.Tensor] = WeakKeyDictionary()
        """The shared copy of each of the standby's own storages that some view still uses."""

    def exchange(self, storage: storages.Storage, tensors: Iterable[torch.Tensor]) -> None:
        """Moves those of the tensors that use this storage, if the serving engine has such a weight."""
        if (shared := self.replaced.get(storage)) is None and (shared := self._claim(storage)) is None:
            return
        self.replaced[storage] = shared
        plain = filter(fingerprints.is_plain, tensors)
        storages.move([each for each in plain if each.untyped_storage() is storage], shared)

    def _claim(self, storage: storages.Storage) -> torch.Tensor | None:
        if self._arena.holds(storage):
            return None
        own = fingerprints.bytes_of(storage)
        offsets = self._unclaimed.get(fingerprints.of_bytes(own), [])
        for offset in offsets:
            shared = self._arena.tensor(offset, len(own))
            if all(
                map(torch.equal, own.split(_BYTES_COMPARED_AT_ONCE), shared.split(_BYTES_COMPARED_AT_ONCE))
            ):
                offsets.remove(offset)  # two weights that happen to be equal must not become tied
                return shared
        return None
