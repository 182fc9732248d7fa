from vllm_overlay_patches import Hook, PatchFolder

_FIX = ".fix:read_whole_kernels"

PATCH = PatchFolder(__name__).declare(
    name="triton-source",
    summary="Triton gets a kernel's whole source on a Python that would cut it short",
    symptoms=("AttributeError: 'NoneType' object has no attribute 'start'",),
    upstream=("https://github.com/python/cpython/issues/83035",),
    prevents="crash",
    hooks=(
        Hook("triton.runtime.jit", _FIX, optional=True, found_in="-"),
        Hook("triton.runtime.interpreter", _FIX, optional=True),
    ),
    fixture="prepare_cuda",
)
