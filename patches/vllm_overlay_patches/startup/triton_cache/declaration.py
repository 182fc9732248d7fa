from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="triton-cache",
    summary="a damaged entry in Triton's cache is rebuilt, instead of failing every start",
    symptoms=(
        "metadata = json.loads(metadata_path.read_text())",
        "grp_data = json.load(f)",
        'timings = json.load(cached_configs)["configs_timings"]',
        "KeyError: 'cubin'",
        "Unknown key: 'cubin'",
    ),
    when=When(devices=("CUDA", "ROCm", "XPU")),
    prevents="crash",
    hooks=(
        Hook("triton.runtime.cache", ".fix:rebuild_damaged_entries", optional=True, found_in="-"),
        Hook("triton.compiler.compiler", ".fix:check_hits_once_loaded", optional=True, found_in="-"),
    ),
    fixture="prepare_cuda",
)
