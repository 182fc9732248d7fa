from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="template-trust",
    summary="no route renders a client's chat template without --trust-request-chat-template",
    since="0.22.0",
    fixed_in="0.30.0",
    prevents="breach",
    changes="A chat template inside chat_template_kwargs gets HTTP 400.",
    under_observe="counts",
    hooks=[Hook("vllm.entrypoints.serve", ".fix:refuse_templates")],
    fixture="prepare_routes",
)
