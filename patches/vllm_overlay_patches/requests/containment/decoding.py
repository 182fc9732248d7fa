"""A request that the engine core cannot decode would end its input thread, and every later request hang."""

from typing import Any

import msgspec

from vllm_overlay import Target
from vllm_overlay.target import Function
from vllm_overlay_patches.requests import tally
from vllm_overlay_patches.requests.containment import blame


class _Undecodable:
    """Raises when vLLM prepares it, where an error is logged and sent to the client of that request."""

    def __init__(self, request_id: str, client_index: int, error: Exception) -> None:
        self.request_id, self.client_index, self._error = request_id, client_index, error

    def __getattr__(self, name: str) -> Any:
        raise ValueError("the request could not be decoded") from self._error


def guard_decoding(target: Target) -> None:
    target.wrap("MsgpackDecoder.decode", _guarded, ["self", "bufs"])


def _guarded(stock_decode: Function) -> Function:
    def decode(self: Any, bufs: Any) -> Any:
        try:
            return stock_decode(self, bufs)
        except Exception as error:
            kind = self.decoder.type
            if getattr(kind, "__name__", None) != "EngineCoreRequest" or not blame.is_one_requests(error):
                raise
            values = msgspec.msgpack.decode(bufs[0] if isinstance(bufs, list | tuple) else bufs)
            fields = dict(zip(kind.__struct_fields__, values, strict=False))
            tally.count(blame.PATCH, tally.CONTAINED)
            return _Undecodable(str(fields["request_id"]), fields.get("client_index", 0), error)

    return decode
