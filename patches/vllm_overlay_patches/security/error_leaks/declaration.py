from vllm_overlay_patches import Hook, PatchFolder

_ROUTES, _REALTIME = "vllm.entrypoints", ".fix:clean_realtime_errors"

PATCH = PatchFolder(__name__).declare(
    name="error-leaks",
    summary="an error message reveals neither a memory address nor where the server is installed",
    since="0.19.0",
    fixed_in="0.31.0",
    prevents="breach",
    hooks=[
        Hook(f"{_ROUTES}.openai.engine.protocol", ".fix:clean_errors", optional=True, found_in="0.19-0.28"),
        Hook(f"{_ROUTES}.serve.engine.protocol", ".fix:clean_errors", optional=True, found_in="0.29-0.30"),
        Hook(f"{_ROUTES}.anthropic.protocol", ".fix:clean_anthropic_errors"),
        Hook(f"{_ROUTES}.openai.realtime.protocol", _REALTIME, optional=True, found_in="0.19-0.21"),
        Hook(f"{_ROUTES}.speech_to_text.realtime.protocol", _REALTIME, optional=True, found_in="0.22-0.30"),
    ],
    fixture="prepare_routes",
)
