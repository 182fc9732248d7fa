"""The methods that are wrapped only on an engine that can be recovered, and on its workers."""

from vllm_overlay_patches.hook_points import InstanceHookPoint

# On the instance, these lie outside any plugin's wrapper, and so see its errors too.
STEP = InstanceHookPoint("EngineCore.step", attribute="step_fn")
POST_STEP = InstanceHookPoint("EngineCore.post_step")

EXECUTE_MODEL = InstanceHookPoint("WorkerBase.execute_model")
SAMPLE_TOKENS = InstanceHookPoint("WorkerBase.sample_tokens")
UPDATE_STATES = InstanceHookPoint("GPUModelRunner._update_states")
ADD_TO_BATCH = InstanceHookPoint("InputBatch.add_request")
