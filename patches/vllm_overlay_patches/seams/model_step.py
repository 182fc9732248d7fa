"""What a worker does in a step: the model runners' methods, and the XPU's GDN op."""

from vllm_overlay_patches.seams import Seam

# The V1 runner, in the order of a step.
UPDATE_STATES = Seam(
    "GPUModelRunner._update_states",
    stages=("accepted counts", "skipped requests", "find prefills", "first token", "prompt logprobs"),
)
METADATA = Seam(
    "GPUModelRunner._build_attention_metadata",
    stages=("prefill rows", "draftless step", "note runner", "drafter's table"),
)
SAMPLE_TOKENS = Seam("GPUModelRunner.sample_tokens", stages=("keep hidden states", "report NaN"))

# The V2 runner.
UPDATE_REQUESTS = Seam("GPUModelRunner.update_requests", stages=("unsaved blocks", "first token"))

XPU_GDN = Seam("_gdn_attention_core_xpu_impl", stages=("name the switch", "pad", "fall back"))
