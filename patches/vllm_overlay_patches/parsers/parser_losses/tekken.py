"""Mistral's tool parser asks for special tokens, and its tokenizer then decodes each token by itself."""

from collections.abc import Sequence
from typing import Any

from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import parsers as probes


def keep_split_characters(target: Target) -> None:
    probes.tekken_breaks_characters.require(target)
    target.after("MistralTokenizer.convert_ids_to_tokens", _with_bytes, watch=False)


def _with_bytes(tokens: list[Any], tokenizer: Any, ids: Sequence[int], skip_special_tokens: bool) -> None:
    """A part of a character has to stay bytes until the rest has come, as it does with the flag on."""
    if not skip_special_tokens and tokenizer.is_tekken:
        for index, token in enumerate(tokens):
            if "\N{REPLACEMENT CHARACTER}" in token:
                tokens[index] = tokenizer.tokenizer.id_to_byte_piece(ids[index], SpecialTokenPolicy.KEEP)
