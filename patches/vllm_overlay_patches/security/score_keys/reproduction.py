"""Has vLLM's real scoring route make the keys for two requests. A mock plays the rest of the server."""

import asyncio
import contextlib
import importlib
from functools import partial
from typing import Any
from unittest import mock

from vllm.pooling_params import PoolingParams

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import require, web


class _Enough(Exception):
    pass


async def _key_for(request_id: str) -> str:
    kind = web.found_in(
        "ServingScores", "entrypoints.pooling.scoring.serving", "entrypoints.pooling.score.serving"
    )
    route, server = importlib.import_module(kind.__module__), mock.MagicMock(_tokenizer_executor=None)
    require(hasattr(route, "build_late_interaction_query_params"), "late interaction in its worker")
    server._preprocess_late_interaction_item.return_value = "a", {}
    with (
        mock.patch.object(route, "build_late_interaction_query_params", side_effect=_Enough) as build,
        contextlib.suppress(_Enough),
    ):
        if hasattr(kind, "_flash_late_interaction_encode_queries"):
            context: Any = mock.MagicMock(
                request_id=request_id, n_queries=1, engine_inputs=[{}, {}], pooling_params=PoolingParams()
            )
            await kind._flash_late_interaction_encode_queries.__get__(server)(context)
        else:
            await kind._late_interaction_score.__get__(server)(["a"], ["b"], mock.MagicMock(), request_id)
    return str(build.call_args.kwargs["query_key"])


def _keep_apart(*names: str) -> None:
    if len({asyncio.run(_key_for(name)) for name in names}) < len(names):
        raise Fault("both queries are kept under one key, so one client is scored with the other's")


CASES = Cases("a mock plays the engine", partial(_keep_apart, "a", "b"))
CASES.add("two requests have one id", _keep_apart, "a", "a")
