"""What a worker does in a step: the methods of the two model runners, and the GDN op of an XPU."""

from vllm_overlay_patches.hook_points import HookPoint

# These three belong to the V1 runner.
UPDATE_STATES = HookPoint("GPUModelRunner._update_states", order=("gdn-draftless-state", "graph-dispatch"))
ATTENTION_METADATA = HookPoint(
    "GPUModelRunner._build_attention_metadata", order=("graph-dispatch", "mamba-draftless-state")
)
SAMPLE_TOKENS = HookPoint("GPUModelRunner.sample_tokens")

# This belongs to the V2 runner.
UPDATE_REQUESTS = HookPoint("GPUModelRunner.update_requests")

XPU_GDN = HookPoint("_gdn_attention_core_xpu_impl", order=("gdn-xpu-drafts", "gdn-xpu-takeover"))
