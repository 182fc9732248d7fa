"""A quantisation that needs no compiled kernel, and treats its weights in all the ways that vLLM's own do."""

import torch
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

NAME = "repacking"
after_each_layer = []


@register_quantization_config(NAME)
class Config(QuantizationConfig):
    get_name = classmethod(lambda _: NAME)
    get_supported_act_dtypes = classmethod(lambda _: [torch.float16])
    get_min_capability = classmethod(lambda _: 0)
    get_config_filenames = staticmethod(list)
    from_config = classmethod(lambda cls, _: cls())

    def get_quant_method(self, layer, prefix):
        return Method() if isinstance(layer, LinearBase) else None


class Method(UnquantizedLinearMethod):
    def process_weights_after_loading(self, layer):
        self.scale = float(layer.weight.abs().max()) / 127  # no parameter holds this
        packed = (layer.weight / self.scale).round().to(torch.int8).t().contiguous()
        if layer.prefix.endswith("qkv_proj"):
            layer.weight.data = packed
        else:
            layer.weight = torch.nn.Parameter(packed, requires_grad=False)
        if layer.prefix.endswith("o_proj"):
            self.addresses = torch.tensor([layer.weight.data_ptr()])
            self.pointed_to = layer.weight.data_ptr()
        self.view = layer.weight.data.t()
        for observe in after_each_layer:
            observe()

    def apply(self, layer, x, bias=None):
        address = layer.weight.data_ptr()
        assert self.view.data_ptr() == address == vars(self).get("pointed_to", address)
        return (x.float() @ self.view.t().float() * self.scale).to(x.dtype)
