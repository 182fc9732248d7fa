from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="request-containment",
    family="requests",
    summary="an exception that belongs to one request ends that request, and not the engine",
    symptoms=("AsyncLLM output_handler failed", "in get_grammar_bitmask", "in _create_grammar"),
    upstream=(
        "https://github.com/vllm-project/vllm/issues/47312",
        "https://github.com/vllm-project/vllm/issues/48567",
    ),
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", f"{__package__}.scheduling:end_failed_requests"),
        Hook("vllm.v1.structured_output", f"{__package__}.grammars:guard_manager"),
        *(
            Hook(
                f"vllm.v1.structured_output.backend_{name}",
                f"{__package__}.grammars:guard_backend",
                optional=name in ("outlines", "lm_format_enforcer"),
            )
            for name in ("xgrammar", "guidance", "outlines", "lm_format_enforcer")
        ),
        Hook("vllm.v1.engine.output_processor", f"{__package__}.outputs:guard_outputs"),
        Hook("vllm.v1.serial_utils", f"{__package__}.decoding:guard_decoding"),
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
