"""A KV connector reads `kv_transfer_params` in the scheduler and the workers, where an error is fatal."""

import asyncio
from collections.abc import Awaitable, Iterator
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.compat.front_end import AdmittedRequest, InputProcessor
from vllm_overlay_patches.hook_points import admission, bodies

_FIELD = "kv_transfer_params"
_NOTIFY = "AsyncLLM.notify_kv_transfer_request_rejected"
_FOR_A_NIXL_READ: dict[str, tuple[type, ...]] = {
    "remote_block_ids": (list, tuple),
    **dict.fromkeys(("remote_engine_id", "remote_request_id", "remote_host"), (str,)),
    "remote_port": (int, str),
}
_NIXL_READERS = ("NixlConnector", "NixlPullConnector")
_SIZES, _MOST_RANKS = ("tp_size", "pp_size", "dcp_size"), 4096


@admission.check
def check_at_admission(request: AdmittedRequest, processor: InputProcessor) -> Iterator[admission.Problem]:
    extra = getattr(request.sampling_params, "extra_args", None) or {}
    yield from _problems(extra.get(_FIELD), processor.vllm_config.kv_transfer_config)


def withhold_from_notices(target: Target) -> None:
    """vLLM hands a refused request's parameters to the connector too, so that it frees the remote blocks."""
    refusals.skip_if_only_observed()
    target.find(_NOTIFY)  # older releases send no such notice
    target.around(_NOTIFY, _unless_malformed, watch=False)


def _unless_malformed(proceed: Proceed[Awaitable[None]], engine: Any, kv_transfer_params: object) -> object:
    is_malformed = any(_problems(kv_transfer_params, engine.vllm_config.kv_transfer_config))
    return asyncio.sleep(0) if is_malformed else proceed()


@bodies.check
def check_batches(fields: dict[str, Any], state: Any) -> Iterator[admission.Problem]:
    """Each prompt of a completion would get the same parameters, which describe one prompt's blocks."""
    params, config = fields.get(_FIELD), state.args.kv_transfer_config
    if isinstance(params, dict) and fields.get(bodies.SEVERAL_PROMPTS):
        reads_blocks = _uses(config, *_NIXL_READERS) and params.get("do_remote_prefill")
        if reads_blocks or (_uses(config, "MooncakeConnector") and params.get("transfer_id")):
            yield _FIELD, "describes the transfer of one prompt, so send each prompt in a request of its own"


def _uses(config: Any, *connectors: str) -> bool:
    """Tells whether one of the connectors is used, by itself or within a MultiConnector."""
    if config is None:
        return False
    nested = (config.kv_connector_extra_config or {}).get("connectors", ())
    return any(
        each in connectors for each in (config.kv_connector, *(each.get("kv_connector") for each in nested))
    )


def _problems(params: Any, config: Any) -> Iterator[admission.Problem]:
    if params is None or config is None:
        return
    if not isinstance(params, dict):
        yield _FIELD, "must be an object"
        return
    for name in _SIZES:
        size = params.get(name, 1)
        is_read = size is not None or params.get("do_remote_prefill")  # routers send a prefill node nulls
        if is_read and not (isinstance(size, int) and 1 <= size <= _MOST_RANKS):
            yield f"{_FIELD}.{name}", f"must be a whole number from 1 to {_MOST_RANKS}"
    if params.get("do_remote_prefill") and _uses(config, *_NIXL_READERS):
        for name, kinds in _FOR_A_NIXL_READ.items():
            if not (params.get(name) and isinstance(params[name], kinds)):
                yield (
                    f"{_FIELD}.{name}",
                    "is missing or malformed: pass on all that the prefill node has returned",
                )
