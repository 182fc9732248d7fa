"""The methods of a KV connector. Its class may be any plugin's, so they are wrapped on the instance."""

from vllm_overlay import Function, Target
from vllm_overlay_patches.compat.scheduler import Scheduler
from vllm_overlay_patches.hook_points import InstanceHookPoint

MODULE = "vllm.distributed.kv_transfer.kv_connector.v1.base"
ExternalHit = tuple[int | None, bool]
"""The number of tokens that a connector can load, or None if it does not know yet, and `load_kv_async`."""

# uneven-hits has to see the hit as connector-logprobs leaves it.
MATCHED_TOKENS = InstanceHookPoint(
    "KVConnectorBase_V1.get_num_new_matched_tokens", order=("connector-logprobs", "uneven-hits")
)
HANDLE_PREEMPTIONS = InstanceHookPoint("KVConnectorBase_V1.handle_preemptions")


def after_each_lookup(target: Target, callback: Function) -> None:
    """Adds a callback to the connector of each scheduler. `target` is the scheduler's module."""
    MATCHED_TOKENS.after(target.at(MODULE), callback)
    target.after("Scheduler.__init__", _attach)


def _attach(_: None, scheduler: Scheduler) -> None:
    if scheduler.connector is not None:
        MATCHED_TOKENS.attach(scheduler.connector)
