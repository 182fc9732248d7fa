from vllm_overlay_patches import Hook, PatchFolder

_SERVE, _FIX = "vllm.entrypoints.serve", ".fix:shorten_messages"

PATCH = PatchFolder(__name__).declare(
    name="error-sizes",
    summary="an error's message is short, however long the request that it quotes",
    since="0.19.0",
    prevents="hang",
    hooks=[
        Hook(_SERVE, ".fix:shorten_validation_errors"),
        Hook("vllm.entrypoints.utils", _FIX, optional=True, found_in="0.19-0.22"),
        Hook(f"{_SERVE}.utils.api_utils", _FIX, optional=True, found_in="0.23-0.27"),
        Hook(f"{_SERVE}.exception_handling.utils", _FIX, optional=True, found_in="0.28-"),
    ],
    fixture="prepare_routes",
)
