"""Counts a download as it arrives, after any decompression. Its declared length proves nothing."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.security.media_limits import budget

_LIMIT, _CHUNK = "download_bytes", 1 << 20


def count_downloads(target: Target) -> None:
    probes.loads_media_without_a_budget.require(target)
    target.after("HTTPConnection.get_sync_client", _count_its_responses, watch=False)
    target.around("HTTPConnection.get_async_response", _counting, watch=False)


def _count_its_responses(session: Any) -> None:
    if _count not in session.hooks["response"]:
        session.hooks["response"].append(_count)


def _count(response: Any, **_: object) -> None:
    def counted(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        with contextlib.closing(response):
            for chunk in type(response).iter_content(response, *args, **kwargs):
                spent.charge(_LIMIT, len(chunk))
                yield chunk

    if found := budget.OF_THE_REQUEST.get():
        spent, response.iter_content = found, counted


def _counting(proceed: Proceed[Awaitable[Any]]) -> Awaitable[Any]:
    async def request(spent: budget.Budget) -> Any:
        return _opened(await proceed(), spent)

    return request(spent) if (spent := budget.OF_THE_REQUEST.get()) else proceed()


@contextlib.asynccontextmanager
async def _opened(request: Any, spent: budget.Budget) -> AsyncIterator[Any]:
    async with request as response:
        response.content = _Counted(response.content, spent)
        yield response


class _Counted:
    def __init__(self, stream: Any, spent: budget.Budget) -> None:
        self._stream, self._spent = stream, spent

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        while chunk := await self.read(size):
            yield chunk

    async def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join([chunk async for chunk in self.iter_chunked(_CHUNK)])
        chunk: bytes = await self._stream.read(size)
        self._spent.charge(_LIMIT, len(chunk))
        return chunk


def keep_the_reason(target: Target) -> None:
    """These releases report any ValueError in a download as an invalid URL."""
    probes.loads_media_without_a_budget.require(target)
    target.find("_wrap_media_fetch_error")
    target.around("_wrap_media_fetch_error", _unless_refused)


def _unless_refused(proceed: Proceed[Exception], exc: Exception) -> Exception:
    return exc if isinstance(exc, budget.Refused) else proceed()
