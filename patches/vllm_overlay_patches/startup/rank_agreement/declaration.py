from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="rank-agreement",
    family="startup",
    summary="a rank with another overlay version or other settings is named at start-up",
    when=When(flags=("--tensor-parallel-size", "--pipeline-parallel-size", "--data-parallel-size")),
    hooks=(
        Hook("vllm.distributed.parallel_state", f"{__package__}.fix:compare_ranks"),
        Hook("vllm.v1.executor.abstract", f"{__package__}.fix:compare_actors_with_engine"),
    ),
    kind="feature",
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
