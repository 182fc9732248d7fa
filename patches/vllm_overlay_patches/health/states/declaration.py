from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="patch-states",
    summary="the log and /metrics have each patch's state in the server's real processes",
    under_observe="on",
    hooks=[
        Hook("vllm.v1.engine.core", ".engines:answer_for_engines"),
        Hook("vllm.v1.engine.async_llm", ".fix:publish_in_servers"),
        Hook("vllm.entrypoints.serve", ".configuration:publish_as_the_server_starts"),
        Hook("vllm.v1.engine.llm_engine", ".fix:log_in_programs"),
    ],
    kind="feature",
)
