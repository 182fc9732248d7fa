"""Damages a real entry of Triton's cache, as a kill or a full disk would, and compiles the kernel again."""

import os
from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import require_triton


def _damage(name: str, share_left: float | None) -> None:
    require_triton()
    from vllm_overlay_patches.fakes import kernels

    cache = kernels.use_an_empty_cache()
    binary = kernels.compile_kernel().kernel
    (file,) = cache.rglob(name)
    if share_left is None:
        file.unlink()
    else:
        os.truncate(file, int(file.stat().st_size * share_left))
    with Fault.on(ValueError, KeyError, saying="Triton raises"):
        again = kernels.compile_kernel().kernel
    if len(again) < len(binary):
        raise Fault(f"Triton would give the driver {len(again)} of the binary's {len(binary)} bytes")


CASES = Cases(control=partial(_damage, "add_up.cubin", 1))
CASES.add("empty metadata", _damage, "add_up.json", 0)
CASES.add("empty group file", _damage, "__grp__add_up.json", 0, fails_on="-0.26")
CASES.add("truncated binary", _damage, "add_up.cubin", 0.5)
CASES.add("missing binary", _damage, "add_up.cubin", None, fails_on="-0.32")
