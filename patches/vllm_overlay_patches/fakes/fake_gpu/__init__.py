"""A fake GPU on which vLLM's real worker, model runners and layers run, with CUDA graphs and async copies.

Device memory is host memory. Triton kernels run in Triton's interpreter.
"""
