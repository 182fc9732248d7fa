"""The methods that are wrapped only where an engine can be restarted."""

from vllm_overlay_patches.hook_points import InstanceHookPoint

SEND_INPUT = InstanceHookPoint("AsyncMPClient._send_input")
GET_OUTPUT = InstanceHookPoint("AsyncMPClient.get_output_async")
CALL_UTILITY = InstanceHookPoint("AsyncMPClient._call_utility_async")

CLIENT_REQUEST = InstanceHookPoint(
    "EngineCoreProc._handle_client_request", order=("engine-restart", "engine-standby")
)
SEND_DEAD = InstanceHookPoint("EngineCoreProc._send_engine_dead")
