from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="head-start",
    summary="`vllm serve` starts sooner, because the API server and EngineCore do their imports in parallel",
    issues=[40331],
    hooks=[
        Hook("vllm.entrypoints.cli.main", ".fix:start_with_the_command"),
        Hook("vllm.entrypoints.cli.serve", ".fix:dismiss_without_a_local_engine"),
        Hook("vllm.v1.engine.utils", ".fix:hand_over_to_the_engine"),
        Hook("vllm.model_executor.models.registry", ".inspection:inspect_in_a_fork"),
    ],
    kind="feature",
    fixture="prepare_routes",
)
