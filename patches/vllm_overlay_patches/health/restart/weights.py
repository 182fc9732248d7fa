"""Makes sure that a new engine loads the same weights as the first one did."""

from pathlib import Path
from typing import Any

from vllm_overlay_patches.compat.config import setting

_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".gguf", ".tensors"}


class Files:
    """The sizes and dates of the weight files at a path. There are none for a model on a hub."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._as_loaded = self._listing()

    def have_changed(self) -> bool:
        return self._listing() != self._as_loaded

    def _listing(self) -> dict[Path, tuple[int, int]]:
        place = Path(self.path)
        try:
            files = list(place.iterdir()) if place.is_dir() else [place]
            stats = {each: each.stat() for each in files if each.suffix in _SUFFIXES}
        except OSError:
            return {}
        return {each: (stat.st_size, stat.st_mtime_ns) for each, stat in stats.items()}


def of_the_models(config: Any) -> list[Files]:
    return [Files(each.model) for each in _model_configs(config)]


def pin_revisions(config: Any) -> None:
    """A branch on the Hugging Face Hub may have moved since the server started."""
    for each in _model_configs(config):
        each.revision = getattr(each.hf_config, "_commit_hash", None) or each.revision


def _model_configs(config: Any) -> list[Any]:
    return list(filter(None, (config.model_config, setting(config, "speculative_config.draft_model_config"))))
