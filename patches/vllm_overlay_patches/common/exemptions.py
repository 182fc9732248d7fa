"""Records the patches that are off for one engine, although they are applied in its process."""

from vllm_overlay import attached


class _Reasons(dict[str, str]):
    pass


def of(engine: object) -> dict[str, str]:
    """Returns the reason for each such patch. A patch adds its own entry."""
    return attached(engine, _Reasons)
