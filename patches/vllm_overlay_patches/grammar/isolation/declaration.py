from vllm_overlay_patches import Hook, PatchFolder

_GRAMMARS = "vllm.v1.structured_output"

PATCH = PatchFolder(__name__).declare(
    name="grammar-isolation",
    summary="a grammar that crashes its library, or takes minutes to compile, affects only its own request",
    issues=[53130],
    since="0.18.0",
    prevents="crash",
    hooks=[
        Hook("vllm.v1.engine.async_llm", ".checking:check_off_the_loop"),
        Hook("vllm.v1.engine.core", ".compiling:note_the_engines_process"),
        Hook(_GRAMMARS, ".compiling:compile_as_jobs"),
        Hook(f"{_GRAMMARS}.backend_xgrammar", ".libraries:divert_xgrammar"),
        Hook(f"{_GRAMMARS}.backend_guidance", ".libraries:divert_guidance"),
        Hook(f"{_GRAMMARS}.backend_outlines", ".libraries:divert_outlines"),
    ],
)
