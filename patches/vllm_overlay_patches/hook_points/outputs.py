"""Where the API server turns the engine's outputs into replies, in `vllm.v1.engine.output_processor`."""

from vllm_overlay_patches.hook_points import HookPoint

# grammar-constraints may turn an output into an error, which the next two then handle like any other.
PROCESS_OUTPUTS = HookPoint(
    "OutputProcessor.process_outputs",
    order=("request-counts", "request-containment", "grammar-constraints", "error-replies", "stream-endings"),
)
