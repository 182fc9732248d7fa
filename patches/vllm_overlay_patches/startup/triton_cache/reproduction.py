"""Damages a real entry of Triton's cache, as a kill or a full disk would, and compiles the kernel again."""

import os
from functools import partial

from vllm_overlay import Case, Fault
from vllm_overlay_patches.stand_ins import require_triton


def _damage(name: str, share_left: float | None) -> None:
    require_triton()
    from vllm_overlay_patches.stand_ins import kernels

    cache = kernels.use_an_empty_cache()
    binary = kernels.compile_kernel().kernel
    (file,) = cache.rglob(name)
    if share_left is None:
        file.unlink()
    else:
        os.truncate(file, int(file.stat().st_size * share_left))
    try:
        again = kernels.compile_kernel().kernel
    except (ValueError, KeyError) as error:
        raise Fault(f"Triton raises {type(error).__name__}: {error}") from error
    if len(again) < len(binary):
        raise Fault(f"Triton would give the driver {len(again)} of the binary's {len(binary)} bytes")


_LEAVE_WHOLE = partial(_damage, "add_up.cubin", 1)

CASES = [
    Case("empty metadata", partial(_damage, "add_up.json", 0), control=_LEAVE_WHOLE),
    Case(
        "empty group file", partial(_damage, "__grp__add_up.json", 0), control=_LEAVE_WHOLE, fails_on="-0.26"
    ),
    Case("truncated binary", partial(_damage, "add_up.cubin", 0.5), control=_LEAVE_WHOLE),
    Case("missing binary", partial(_damage, "add_up.cubin", None), control=_LEAVE_WHOLE, fails_on="-0.32"),
]
