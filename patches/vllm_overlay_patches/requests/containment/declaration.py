from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="request-containment",
    summary="an exception that belongs to one request ends that request, and does not crash EngineCore",
    symptoms=(
        "in get_grammar_bitmask",
        "in _create_grammar",
        "in _update_sample_logprobs",
        "add_request_decoder.decode(data_frames)",
        "Unexpected: grammar rejected tokens",
    ),
    issues=[47312, 48567],
    prevents="crash",
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", ".scheduling:end_failed_requests"),
        Hook("vllm.v1.structured_output", ".grammars:guard_grammars"),
        Hook("vllm.v1.engine.core", ".decoding:count_the_undecodable"),
        Hook("vllm.v1.engine.output_processor", ".outputs:guard_outputs"),
        Hook("vllm.v1.serial_utils", ".decoding:guard_decoding"),
    ],
)
