"""The patches that are off for one engine, though they are applied in its process."""

from vllm_overlay import attached


class _Reasons(dict[str, str]):
    pass


def of(engine: object) -> dict[str, str]:
    """The reason for each patch. A patch adds itself."""
    return attached(engine, _Reasons)
