"""What a worker does in a step: the V1 runner's attention metadata, and the XPU's GDN op."""

from vllm_overlay_patches.seams import Seam

METADATA = Seam("GPUModelRunner._build_attention_metadata", stages=("note runner", "drafter's table"))
XPU_GDN = Seam("_gdn_attention_core_xpu_impl", stages=("name the switch", "pad", "fall back"))
