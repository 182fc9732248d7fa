"""A request that EngineCore cannot decode would kill its input thread, and all later requests would hang."""

from typing import Any

import msgspec

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.common import counters, failures
from vllm_overlay_patches.compat.scheduler import EngineCore
from vllm_overlay_patches.hook_points import admission
from vllm_overlay_patches.requests.containment import blame


class _Undecodable:
    """Raises when vLLM preprocesses it, where an error is logged and sent to that request's client."""

    def __init__(self, request_id: str, client_index: int, error: Exception) -> None:
        self.request_id, self.client_index, self._error = request_id, client_index, error

    def __getattr__(self, name: str) -> Any:
        raise ValueError("the request could not be decoded") from self._error


def guard_decoding(target: Target) -> None:
    target.around("MsgpackDecoder.decode", _decode_or_substitute)


def count_the_undecodable(target: Target) -> None:
    def count(core: EngineCore, request: object) -> None:
        if isinstance(request, _Undecodable):
            counters.count(blame.PATCH, counters.CONTAINED, core.scheduler)

    admission.ENGINE_CORE.before(target, count, watch=False)


def _decode_or_substitute(proceed: Proceed[object], decoder: Any, bufs: object) -> object:
    try:
        return proceed()
    except Exception as error:
        kind = decoder.decoder.type
        if getattr(kind, "__name__", None) != "EngineCoreRequest" or not failures.is_survivable(error):
            raise
        values = msgspec.msgpack.decode(bufs[0] if isinstance(bufs, list | tuple) else bufs)
        fields = dict(zip(kind.__struct_fields__, values, strict=False))
        return _Undecodable(str(fields["request_id"]), fields.get("client_index", 0), error)
