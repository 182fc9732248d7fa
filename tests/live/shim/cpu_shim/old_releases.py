"""In 0.21 and earlier, vLLM's CPU code turns away some of what its model runner can do."""

import importlib
import inspect


def allow_drafts():
    """0.19's CPU runner asserts that there are none, once its base class is built, and loads no drafter."""
    cpu_runner = importlib.import_module("vllm.v1.worker.cpu_model_runner").CPUModelRunner
    runner, build_cpu_runner = cpu_runner.__base__, cpu_runner.__init__
    build_runner = runner.__init__

    def build_and_hide(self, *args):
        build_runner(self, *args)
        self.speculative_config = None

    def build_and_restore(self, config, device):
        build_cpu_runner(self, config, device)
        self.speculative_config = config.speculative_config

    def load_model(self, *args, **kwargs):
        load_target(self, *args, **kwargs)
        if hasattr(self, "drafter") and "drafter" not in inspect.unwrap(load_target).__code__.co_names:
            self.drafter.load_model(self.model)
        if self.use_aux_hidden_state_outputs:
            self.model.set_aux_hidden_state_layers(self._get_eagle3_aux_layers_from_config())

    runner.__init__, cpu_runner.__init__ = build_and_hide, build_and_restore
    load_target, cpu_runner.load_model = cpu_runner.load_model, load_model


def allow_convolutions():
    """There is no Mamba layer for a CPU, but this one's kernels are all Triton's."""
    convolution = importlib.import_module("vllm.model_executor.layers.mamba.short_conv").ShortConv
    convolution.forward_cpu = convolution.forward_native = convolution.forward_cuda
    layers = importlib.import_module("vllm.model_executor.layers.utils")
    pack = layers.dispatch_cpu_unquantized_gemm
    layers.dispatch_cpu_unquantized_gemm = lambda layer, **how: layer.weight.dim() == 2 and pack(layer, **how)
