from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-constraints",
    summary="a finished answer that breaks its JSON schema ends in an error, which names the field",
    requires=("error-replies",),
    prevents="wrong answer",
    changes="An answer that breaks its JSON schema ends in an error.",
    hooks=[
        Hook("vllm.v1.structured_output.backend_xgrammar", ".rewriting:rewrite_for_xgrammar"),
        Hook("vllm.v1.engine.input_processor", ".answers:note_the_reasoning_parser"),
        Hook("vllm.v1.engine.output_processor", ".answers:validate_finished_answers"),
    ],
)
