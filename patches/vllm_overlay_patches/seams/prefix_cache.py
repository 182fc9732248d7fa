"""The search for a prompt's cached blocks, where there are several groups of layers."""

from vllm_overlay_patches.seams import Seam

LOOKUP = Seam("HybridKVCacheCoordinator.find_longest_cache_hit", stages=("drafter's block", "shorten"))
