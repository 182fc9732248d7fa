from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="sampler-limits",
    family="requests",
    summary="a request that the model runner cannot hold is refused before it ends the engine",
    symptoms=(
        "Too many logit bias tokens",
        "Too many allowed token IDs",
        "Too many stop tokens",
        "Too many bad words",
        "Too many total bad word tokens",
        "Python int too large to convert to C long",
        "out of bounds for int32",
    ),
    upstream=(
        "https://github.com/vllm-project/vllm/issues/55164",
        "https://github.com/vllm-project/vllm/issues/57018",
    ),
    hooks=(
        Hook("vllm.v1.engine.input_processor", f"{__package__}.fix:refuse_at_admission"),
        Hook("vllm.v1.engine.async_llm", f"{__package__}.fix:refuse_before_streaming"),
        Hook(
            "vllm.entrypoints.openai.responses.serving",
            f"{__package__}.fix:refuse_before_streaming_responses",
            optional=True,
            found_in="0.18-",
        ),
        Hook("vllm.v1.engine.core", f"{__package__}.fix:refuse_in_engine_core"),
    ),
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
