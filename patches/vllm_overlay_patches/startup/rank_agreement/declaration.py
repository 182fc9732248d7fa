from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="rank-agreement",
    summary="a rank with another overlay version or other settings is named at start-up",
    when=When(flags=("--tensor-parallel-size", "--pipeline-parallel-size", "--data-parallel-size")),
    under_observe="on",
    hooks=(
        Hook("vllm.distributed.parallel_state", ".fix:compare_ranks"),
        Hook("vllm.v1.executor.abstract", ".fix:compare_actors_with_engine"),
    ),
    kind="feature",
)
