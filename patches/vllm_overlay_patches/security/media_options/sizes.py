"""Finds the sizes that a request asks of a multimodal processor, by keywords in the options' names."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_EDGE = re.compile(r"edge|height|width|resolution|(^|_)size$")
_CEILING = re.compile(r"(^|_)(max|total)_(\w+_)?pixels|longest_edge")
_FINE_COUNT = re.compile(r"tokens|num_patches|frames")
_TILES = re.compile(r"patch|tile|crop|slice|dynamic|(max|min)_num|_hd")
_SAMPLES = re.compile(r"length|samples|rate|_id$")
_LONGEST_PLAUSIBLE_EDGE = 20_000


class Size(NamedTuple):
    field: str
    limit: str
    amount: float


def asked_for(options: dict[str, Any], own: dict[str, Any], model: dict[str, Any]) -> Iterator[Size]:
    """`own` is the server's `--mm-processor-kwargs`, and `model` the configuration of its image processor."""
    allowed = {(name, amount) for _, name, amount in _numbers({**model, **own}, "", "")}
    # Qwen's and GLM's processors count pixels under the names that others have for a length.
    edges_are_areas = any(name == "max_pixels" or _is_an_area(name, amount) for name, amount in allowed)
    edge = tiles = 0.0
    for field, name, amount in _numbers(options, "mm_processor_kwargs", ""):
        is_an_area = "pixels" in name or (edges_are_areas and name.endswith("_edge"))
        if (name, amount) in allowed or (is_an_area and _CEILING.search(name)):
            continue  # a ceiling only keeps an image from being made smaller
        if is_an_area or _SAMPLES.search(name):
            yield Size(field, "processor_pixels", amount)
        elif _EDGE.search(name):
            edge = max(edge, amount)
            yield Size(field, "processor_pixels", amount * amount)
        elif _TILES.search(name) and not _FINE_COUNT.search(name):
            tiles = max(tiles, amount)
            yield Size(field, "processor_tiles", amount)
        else:
            yield Size(field, "processor_number", amount)
    # Many tiles may be asked for, or large ones, but not both.
    yield Size("mm_processor_kwargs", "processor_pixels", tiles * edge * edge / 16)


def _is_an_area(name: str, amount: float) -> bool:
    return name == "longest_edge" and amount > _LONGEST_PLAUSIBLE_EDGE


def _numbers(value: object, field: str, name: str) -> Iterator[tuple[str, str, float]]:
    """Yields each number at any depth, with its path and the name of its option."""
    if isinstance(value, dict):
        for key, each in value.items():
            if "metadata" not in key:  # which describes a video, and asks for no size
                yield from _numbers(each, f"{field}.{key:.60}", key.lower())
    elif isinstance(value, list):
        for each in value:
            yield from _numbers(each, field, name)
    elif number := abs(amount_of(value)):
        yield field, name, number


def amount_of(value: Any) -> float:
    """Some loaders and processors convert a string."""
    try:
        return float(value)
    except OverflowError:
        return float("inf")
    except (TypeError, ValueError):
        return 0
