from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="triton-cache",
    family="startup",
    summary="a damaged entry in Triton's cache is rebuilt, instead of failing every start",
    symptoms=(
        "metadata = json.loads(metadata_path.read_text())",
        "grp_data = json.load(f)",
        'timings = json.load(cached_configs)["configs_timings"]',
        "KeyError: 'cubin'",
        "Unknown key: 'cubin'",
    ),
    when=When(devices=("CUDA", "ROCm", "XPU")),
    hooks=(
        Hook(
            "triton.runtime.cache", f"{__package__}.fix:rebuild_damaged_entries", optional=True, found_in="-"
        ),
        Hook(
            "triton.compiler.compiler",
            f"{__package__}.fix:check_hits_once_loaded",
            optional=True,
            found_in="-",
        ),
    ),
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_cuda",
)
