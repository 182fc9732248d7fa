"""vLLM's middleware for `--api-key`, which has moved from release to release."""

from vllm_overlay_patches.compat.code import source_of

MIDDLEWARE = "AuthenticationMiddleware"
_HOMES = (
    "serve.middleware.authenticate",
    "serve.utils.server_utils",
    "openai.server_utils",
    "openai.api_server",
)


def source() -> str:
    """Returns the source of the module that defines the middleware, or an empty string."""
    sources = (source_of(f"vllm.entrypoints.{each}") for each in _HOMES)
    return next((each for each in sources if f"class {MIDDLEWARE}" in each), "")
