"""Lets an official CUDA wheel of vLLM serve on a CPU. It stands in for compiled kernels only."""


def cpu_platform():
    """A platform plugin, since older wheels ignore VLLM_TARGET_DEVICE at run time."""
    return "vllm.platforms.cpu.CpuPlatform"
