"""vLLM's Pixtral imports two names that transformers has dropped, and LLaVA imports Pixtral."""

from importlib.metadata import version
from typing import NoReturn

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import startup as probes


def hold_the_places(target: Target) -> None:
    probes.pixtral_imports_dropped_names.require(target)
    for name in probes.names_that_pixtral_misses(target):
        target.add(name, _refuse)


def _refuse(*_: object, **__: object) -> NoReturn:
    raise ImportError(
        f"this vLLM cannot run Pixtral's vision tower beside transformers {version('transformers')}. "
        "Install 'transformers<5.17'"
    )
