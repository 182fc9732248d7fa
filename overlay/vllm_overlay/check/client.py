"""Makes the requests for `check`, and reads the server's configuration beforehand."""

import http.client
import json
import re
import urllib.error
import urllib.request
from dataclasses import dataclass
from typing import Any

from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.cli.running import url_of

SECONDS_TO_ANSWER = 300
_MOST_BYTES = 64 << 20
_BUSY = (429, 503)


class Failed(Exception):
    """The server has answered one request with an error."""

    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"HTTP {status}: {' '.join(body.split())[:300]}")
        self.status = status


@dataclass(frozen=True)
class Engine:
    """What the server tells of its configuration. A value is None if it has no /metrics."""

    max_model_len: int
    speculative_tokens: int | None = None
    cached_block_size: int | None = None
    """The number of tokens in a block, or 0 if prefix caching is off."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would send the API key on to wherever a redirect points."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Client:
    def __init__(self, url: str, api_key: str | None = None, model: str | None = None) -> None:
        self.url = url
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            if not (api_key.isascii() and api_key.strip().isprintable()):
                raise Refusal("the API key has characters that an HTTP header cannot hold")
            self._headers["Authorization"] = f"Bearer {api_key.strip()}"
        self._open = urllib.request.build_opener(_NoRedirects).open
        self.model, max_model_len = self._choose_model(model)
        self.engine = self._read_metrics(max_model_len)

    def complete(self, prompt: str | list[int], **options: object) -> dict[str, Any]:
        """Returns the only choice of a completion request."""
        body = {"model": self.model, "prompt": prompt, "temperature": 0, "ignore_eos": True}
        reply = self._fetch("/v1/completions", body | {"return_token_ids": True} | options)
        try:
            return dict(json.loads(reply)["choices"][0])
        except (ValueError, LookupError, TypeError):
            raise Refusal(f"{self.url} does not answer /v1/completions as vLLM does") from None

    def _choose_model(self, wanted: str | None) -> tuple[str, int]:
        try:
            cards = json.loads(self._fetch("/v1/models"))["data"]
            names, max_model_len = [card["id"] for card in cards], int(cards[0]["max_model_len"])
        except Failed as failure:
            raise Refusal(f"{self.url} does not list its models: {failure}") from None
        except (ValueError, LookupError, TypeError):
            raise Refusal(f"{self.url} does not answer /v1/models as vLLM does") from None
        if wanted and wanted not in names:
            raise Refusal(f"the server has no model {wanted}; it has {', '.join(names)}")
        return wanted or names[0], max_model_len

    def _read_metrics(self, max_model_len: int) -> Engine:
        try:
            page = self._fetch("/metrics").decode(errors="replace")
        except Failed:
            return Engine(max_model_len)
        if not (cache := re.search(r"^vllm[:_]cache_config_info\{(.*)\}", page, re.MULTILINE)):
            return Engine(max_model_len)
        settings = dict(re.findall(r'(\w+)="([^"]*)"', cache[1]))
        is_caching = settings.get("enable_prefix_caching") == "True"
        sizes = [settings.get(name, "") for name in ("block_size", "mamba_block_size")]
        block_size = max((int(size) for size in sizes if size.isdigit()), default=16)
        positions = re.findall(
            r'^vllm[:_]spec_decode_\w+_per_pos_total\{.*position="(\d+)"', page, re.MULTILINE
        )
        return Engine(max_model_len, len(set(positions)), block_size if is_caching else 0)

    def _fetch(self, path: str, body: object = None) -> bytes:
        try:
            data = None if body is None else json.dumps(body).encode()
            request = urllib.request.Request(url_of(self.url, path), data, self._headers)
            with self._open(request, timeout=SECONDS_TO_ANSWER) as reply:
                return bytes(reply.read(_MOST_BYTES))
        except urllib.error.HTTPError as error:
            if error.code in (401, 403) and path != "/metrics":
                raise Refusal(
                    f"{self.url} wants a valid API key: set VLLM_API_KEY, or give --api-key"
                ) from None
            if error.code in _BUSY and path != "/metrics":
                raise Refusal(
                    f"{self.url} is busy or unhealthy (HTTP {error.code}), so the check stops"
                ) from None
            raise Failed(error.code, error.read(4096).decode(errors="replace")) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Refusal(f"cannot reach {self.url}: {getattr(error, 'reason', error)}") from error
