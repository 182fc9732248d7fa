"""Sends a decode node parameters that no prefill node returns. No peer is contacted."""

import json
from functools import partial
from typing import Any

from vllm.config import KVTransferConfig
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, engine, web

_CONNECTORS = "distributed.kv_transfer.kv_connector.v1"
_WHOLE = {
    "do_remote_prefill": True,
    "remote_block_ids": [[1]],
    "remote_engine_id": "prefill",
    "remote_request_id": "a",
    "remote_host": "127.0.0.1",
    "remote_port": 9,
    "tp_size": 2,
}


def _read_by_nixl(params: dict[str, Any]) -> Any:
    """What NixlConnector's own code makes of them for its workers. None if the request is refused."""
    config = engine.engine_config()
    config.kv_transfer_config = KVTransferConfig(kv_connector="NixlConnector", kv_role="kv_consumer")
    homes = (f"{_CONNECTORS}.nixl.metadata", f"{_CONNECTORS}.nixl_connector")
    metadata = web.found_in("NixlConnectorMetadata", *homes)()
    try:
        engine.admit(
            engine.input_processor(config), SamplingParams(extra_args={"kv_transfer_params": params})
        )
    except VLLMValidationError:
        return None
    with Fault.on(KeyError, saying="the engine dies as it builds the connector's metadata"):
        metadata.add_new_req_to_recv("a", ([1],), params)
    return metadata.reqs_to_recv["a"]


def _whole_ones_pass() -> None:
    if _read_by_nixl(_WHOLE) is None:
        raise Fault("what a prefill node returns is refused")


def _a_huge_size() -> None:
    if read := _read_by_nixl(_WHOLE | {"tp_size": 10**12}):
        raise Fault(f"the workers are told to make a list of {read.tp_size} remote ranks")


def _several_prompts(connector: str, params: dict[str, Any]) -> None:
    flags = ("--kv-transfer-config", json.dumps({"kv_connector": connector, "kv_role": "kv_both"}))
    body = {"prompt": ["a", "b c"], "max_tokens": 1, "kv_transfer_params": params}
    web.session(web.is_refused, "/v1/completions", "kv_transfer_params", body, flags=flags)


_MOONCAKE = {"do_remote_decode": True, "transfer_id": "one"}

CASES = Cases(PAGED_MODEL, _whole_ones_pass)
CASES.add("a key is missing", partial(_read_by_nixl, {"do_remote_prefill": True}))
CASES.add("a huge tp_size", _a_huge_size)
CASES.add("several prompts read one prompt's blocks", _several_prompts, "NixlConnector", _WHOLE)
CASES.add("several prompts share a transfer_id", _several_prompts, "MooncakeConnector", _MOONCAKE)
