"""Where the front end builds replies, in `vllm.v1.engine.output_processor`."""

from vllm_overlay_patches.seams import Seam

PROCESS = Seam(
    "OutputProcessor.process_outputs",
    stages=("count", "contain", "validate", "raise errors", "end sessions", "stop strings", "empty endings"),
)
