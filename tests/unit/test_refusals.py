"""A patch cannot refuse a request except through the functions that count it."""

import ast
from pathlib import Path

import vllm_overlay_patches

PATCHES = Path(vllm_overlay_patches.__file__).parent
WAYS_TO_REFUSE = {
    "VLLMValidationError",
    "HTTPException",
    "JSONResponse",
    "send_json",
    "uncounted_error",
    "Refused",
}
MAY_USE_THEM = {
    # These call `refusals.note`.
    "hook_points/admission.py",
    "hook_points/bodies.py",
    "security/media_limits/budget.py",
    # Its error may only send a schema to the next backend, and is counted if it reaches the client.
    "grammar/isolation/jobs.py",
    # These reword an error that is vLLM's, or was counted in the engine.
    "routes/client_errors/blame.py",
    "routes/client_errors/parameters.py",
    "routes/client_errors/replies.py",
    "requests/containment/outputs.py",
    "security/media_limits/audio.py",
    "security/media_limits/downloads.py",
    # These answer a readiness probe, and examine vLLM's code.
    "compat/probes/front_end.py",
    "health/restart/readiness.py",
}


def test_only_the_counting_functions_build_a_refusal():
    found = set()
    for file in PATCHES.rglob("*.py"):
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        names = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
        if names & WAYS_TO_REFUSE and "fakes" not in file.parts and file.name != "reproduction.py":
            found.add(file.relative_to(PATCHES).as_posix())
    assert found == MAY_USE_THEM
