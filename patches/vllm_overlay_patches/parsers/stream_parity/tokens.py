"""Finds the text that belongs to each token, which vLLM's outputs do not say."""

from collections import deque
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from vllm.v1.engine.detokenizer import IncrementalDetokenizer

from vllm_overlay_patches.compat.parsers import Parsing

Piece = tuple[str, list[int]]
"""Some text, and the ids of the tokens that it was decoded from."""
_CONTEXT = 32
"""So many earlier tokens are enough to decide on a leading space, or to complete a character."""


class TokenSplitter:
    """Cuts one choice's text at the borders of its tokens.

    A second detokenizer supplies only the lengths. The text is always vLLM's own, so none can be lost.
    """

    def __init__(self, parsing: Parsing, prompt: Sequence[int]) -> None:
        self._parsing, self._prompt = parsing, prompt
        self._detokenizer: Any = None
        self._undecoded: list[int] = []
        self._waiting: deque[tuple[int, int]] = deque()
        """The id and length of each token whose text a stop string still holds back."""
        self._text = ""

    def skip(self, token_ids: Sequence[int]) -> None:
        """Takes note of tokens that need no splitting. They are decoded only if later ones need it."""
        self._undecoded += token_ids

    def split(self, text: str, token_ids: Sequence[int], is_last: bool) -> list[Piece]:
        """Returns a piece for each token whose text has all arrived."""
        if len(self._undecoded) > 2 * _CONTEXT:
            self._detokenizer = self._new_detokenizer(self._undecoded[:-_CONTEXT])
            del self._undecoded[:-_CONTEXT]
        self._detokenizer = self._detokenizer or self._new_detokenizer(self._prompt)
        decode = self._detokenizer.decode_next
        for token_id in self._undecoded:
            decode(token_id)
        self._undecoded.clear()
        self._waiting.extend((token_id, len(decode(token_id))) for token_id in token_ids)
        text, start, pieces = self._text + text, 0, []
        while self._waiting and (is_last or start + self._waiting[0][1] <= len(text)):
            token_id, length = self._waiting.popleft()
            pieces.append((text[start : start + length], [token_id]))
            start += length
        self._text = text[start:]
        if self._text and not self._waiting:
            pieces.append((self._text, []))
            self._text = ""
        return pieces

    def _new_detokenizer(self, earlier_ids: Sequence[int]) -> Any:
        # These are the only fields that a detokenizer reads.
        params = SimpleNamespace(
            skip_special_tokens=self._parsing.sampling_flag("skip_special_tokens"),
            spaces_between_special_tokens=self._parsing.sampling_flag("spaces_between_special_tokens"),
            include_stop_str_in_output=False,
            min_tokens=0,
            stop=None,
        )
        request = SimpleNamespace(
            request_id="stream-parity",
            sampling_params=params,
            prompt_token_ids=list(earlier_ids[-_CONTEXT:]),
            prompt_embeds=None,
        )
        return IncrementalDetokenizer.from_new_request(self._parsing.tokenizer, request)
