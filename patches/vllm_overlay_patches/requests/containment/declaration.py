from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="request-containment",
    family="requests",
    summary="an exception that belongs to one request ends that request, and not the engine",
    symptoms=(
        "in get_grammar_bitmask",
        "in _create_grammar",
        "in _update_sample_logprobs",
        "in process_input_sockets",
        "Unexpected: grammar rejected tokens",
    ),
    upstream=tuple(f"https://github.com/vllm-project/vllm/issues/{number}" for number in (47312, 48567)),
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", f"{__package__}.scheduling:end_failed_requests"),
        Hook("vllm.v1.structured_output", f"{__package__}.grammars:guard_grammars"),
        Hook("vllm.v1.engine.core", f"{__package__}.decoding:count_the_undecodable"),
        Hook("vllm.v1.engine.output_processor", f"{__package__}.outputs:guard_outputs"),
        Hook("vllm.v1.serial_utils", f"{__package__}.decoding:guard_decoding"),
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
