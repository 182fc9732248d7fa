from vllm_overlay import Hook, Patch

_FIX = f"{__package__}.fix:read_whole_kernels"

PATCH = Patch(
    name="triton-source",
    family="startup",
    summary="Triton gets a kernel's whole source on a Python that would cut it short",
    symptoms=("AttributeError: 'NoneType' object has no attribute 'start'",),
    upstream=("https://github.com/python/cpython/issues/83035",),
    hooks=(
        Hook("triton.runtime.jit", _FIX, optional=True, found_in="-"),
        Hook("triton.runtime.interpreter", _FIX, optional=True),
    ),
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_cuda",
)
