from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="sampler-limits",
    summary="a request that exceeds the sampler's fixed tables is refused before it crashes EngineCore",
    symptoms=(
        "Too many logit bias tokens",
        "Too many allowed token IDs",
        "Too many stop tokens",
        "Too many bad words",
        "Too many total bad word tokens",
        "Python int too large to convert to C long",
        "out of bounds for int32",
    ),
    issues=[55164, 57018],
    prevents="crash",
    under_observe="counts",
    hooks=(
        Hook("vllm.v1.engine.input_processor", ".fix:refuse_at_admission"),
        Hook("vllm.v1.engine.async_llm", ".fix:refuse_before_streaming"),
        Hook(
            "vllm.entrypoints.openai.responses.serving",
            ".fix:refuse_before_streaming_responses",
            optional=True,
            found_in="0.18-",
        ),
        Hook("vllm.v1.engine.core", ".fix:refuse_in_engine_core"),
    ),
)
