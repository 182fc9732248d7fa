"""Activates the overlay when this folder is on PYTHONPATH."""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _activate() -> None:
    install_root = os.path.dirname(os.path.dirname(_FOLDER))
    if install_root not in sys.path:
        sys.path.append(install_root)  # last, so that it hides nothing of the image's
    import vllm_overlay_watcher

    vllm_overlay_watcher.install("sitecustomize")


def _run_shadowed() -> None:
    """Python runs only the first sitecustomize on its path, and Debian and others ship one."""
    # Only later entries, or two folders that both pass the call on would do so forever.
    entries = [os.path.abspath(entry) for entry in sys.path]
    later = entries[entries.index(_FOLDER) + 1 :] if _FOLDER in entries else entries
    later = [entry for entry in later if entry != _FOLDER]
    # The import system's own module is already loaded; importlib's public names would cost four more.
    spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec("sitecustomize", later)
    if spec is not None and spec.loader is not None:
        shadowed = sys.modules["_frozen_importlib"].module_from_spec(spec)
        sys.modules["sitecustomize"] = shadowed
        spec.loader.exec_module(shadowed)


try:
    _activate()
finally:
    _run_shadowed()
