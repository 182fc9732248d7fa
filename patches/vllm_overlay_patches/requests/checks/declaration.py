from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="request-checks",
    summary="a request with a value that would crash or hang the engine gets HTTP 400, naming the parameter",
    symptoms=(
        "index out of range in self",
        "can't serialize ints",
        "surrogates not allowed",
        "KeyError: 'triggers'",
    ),
    prevents="crash",
    under_observe="counts",
    hooks=[
        Hook("vllm.v1.engine.input_processor", ".fix:check_at_admission"),
        Hook("vllm.v1.engine.async_llm", ".fix:note_the_engine_is_remote"),
        Hook(
            "vllm.entrypoints.openai.completion.serving",
            ".fix:default_null_max_tokens",
            optional=True,
            found_in="0.18-0.23",
        ),
        Hook(
            "vllm.v1.structured_output.backend_xgrammar",
            ".null_patterns:keep_from_xgrammar",
            optional=True,
            found_in="-",
        ),
    ],
)
