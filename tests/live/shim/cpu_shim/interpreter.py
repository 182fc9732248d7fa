"""Runs the model runner's Triton kernels under Triton's interpreter."""

import importlib.util


def install():
    triton_utils = importlib.import_module("vllm.triton_utils")
    triton_utils.tldevice.log1p = lambda x: triton_utils.tl.log(x + 1)  # the interpreter has no libdevice
    sampling = importlib.import_module("vllm.v1.sample.ops.topk_topp_sampler")
    sampling.apply_top_k_top_p_triton = lambda *logits_k_p, **_: sampling.apply_top_k_top_p_pytorch(
        *logits_k_p
    )
    # The CPU's own sampler ignores the seeds of a batch in which some request has none.
    if sampler := getattr(sampling, "TopKTopPSampler", None):
        sampler.forward_cpu = sampler.forward_native
    # The V1 runner would swap the kernels for C++ that the wheel lacks.
    if importlib.util.find_spec("vllm.v1.worker.cpu_model_runner"):
        runner = importlib.import_module("vllm.v1.worker.cpu_model_runner").CPUModelRunner
        runner._postprocess_triton = lambda _: None
    importlib.import_module("vllm_overlay_patches.fakes.interpreter").adapt_to_vllms_kernels()
