from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="request-checks",
    family="requests",
    summary="a request with a value that the engine cannot take is refused, with the parameter's name",
    symptoms=(
        "index out of range in self",
        "can't serialize ints",
        "surrogates not allowed",
        "KeyError: 'triggers'",
    ),
    hooks=[
        Hook("vllm.v1.engine.input_processor", f"{__package__}.fix:check_at_admission"),
        Hook("vllm.v1.engine.async_llm", f"{__package__}.fix:note_the_engine_is_remote"),
        Hook(
            "vllm.entrypoints.openai.completion.serving",
            f"{__package__}.fix:default_null_max_tokens",
            optional=True,
            found_in="0.18-0.23",
        ),
        Hook(
            "vllm.v1.structured_output.backend_xgrammar",
            f"{__package__}.null_patterns:keep_from_xgrammar",
            optional=True,
            found_in="-",
        ),
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
