"""A model folder made on the spot: a configuration and a one-token-per-byte tokenizer, with no weights."""

import functools
import itertools
import json
import string
import tempfile
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from vllm.model_executor.models.registry import ModelRegistry

_ARCHITECTURE = "OverlayStandInForCausalLM"
_STOP_TEXT = "<|stop|>"
_SPECIAL = ["<|other stop|>", "<think>", "</think>"]
# The pairs are never produced; they make the vocabulary larger than any of the sampler's tables.
_PAIRS = ("".join(pair) for pair in itertools.product(string.ascii_letters, repeat=2))
_VOCABULARY = [_STOP_TEXT, *sorted(pre_tokenizers.ByteLevel.alphabet()), *_PAIRS, *_SPECIAL]

STOP = _VOCABULARY.index(_STOP_TEXT)
OTHER_STOP, THINK, END_OF_THOUGHT = map(_VOCABULARY.index, _SPECIAL)
VOCABULARY_SIZE = len(_VOCABULARY)
CONTEXT_LENGTH = 512


class _NeverRun(torch.nn.Module):
    """Has the methods by which vLLM knows a text generator, and spares it importing a real one."""

    def __init__(self, vllm_config: Any, prefix: str = "") -> None:
        raise TypeError("the fake model has no weights")

    def embed_input_ids(self, input_ids: Any) -> None: ...

    def forward(self, input_ids: Any, positions: Any) -> None: ...

    def compute_logits(self, hidden_states: Any) -> None: ...


@functools.cache
def _tokenizer() -> Any:
    tokenizer = Tokenizer(models.BPE({text: index for index, text in enumerate(_VOCABULARY)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_STOP_TEXT, *_SPECIAL])
    return tokenizer


def encode(text: str) -> list[int]:
    return list(_tokenizer().encode(text).ids)


def decode(tokens: list[int]) -> str:
    return str(_tokenizer().decode(tokens))


@functools.cache
def model_folder(quantization: str | None = None) -> str:
    ModelRegistry.register_model(_ARCHITECTURE, _NeverRun)
    folder = Path(tempfile.mkdtemp(prefix="fake-model-"))
    files: dict[str, dict[str, object]] = {
        "config.json": {
            "architectures": [_ARCHITECTURE],
            "model_type": "llama",
            "vocab_size": VOCABULARY_SIZE,
            "max_position_embeddings": CONTEXT_LENGTH,
            "hidden_size": 64,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
            "bos_token_id": STOP,
            "eos_token_id": STOP,
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": _STOP_TEXT,
            "chat_template": "{% for each in messages %}{{ each.content }}:{% endfor %}",
        },
    }
    if quantization:
        files["config.json"]["quantization_config"] = {
            "quant_method": quantization,
            "activation_scheme": "dynamic",
        }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    _tokenizer().save(str(folder / "tokenizer.json"))
    return str(folder)
