"""A KV connector that moves nothing. A case's subclass says what it has, and what it waits for."""

from typing import Any

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata

SCRIPTED_CONNECTOR = "a script plays the KV connector, on the CPU"


class IdleConnector(KVConnectorBase_V1):
    def build_connector_meta(self, *_: Any) -> Any:
        return KVConnectorMetadata()

    def _nothing(self, *_: Any, **__: Any) -> None: ...

    update_state_after_alloc = start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = _nothing


def config_of(connector: type) -> Any:
    return KVTransferConfig(
        kv_connector=connector.__name__, kv_connector_module_path=connector.__module__, kv_role="kv_both"
    )
