"""For a request that needs every prompt position, vLLM skips its prefix cache but not the KV connector."""

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request
from vllm_overlay_patches.hook_points import kv_connector


def skip_external_hits(target: Target) -> None:
    probes.takes_external_hits_for_prompt_logprobs.require(target)
    kv_connector.after_each_lookup(target, _drop_the_hit)


def _drop_the_hit(hit: kv_connector.ExternalHit, _: object, request: Request) -> kv_connector.ExternalHit:
    """The connector is still asked, since some connectors start to track a request in that call."""
    return (0, False) if request.skip_reading_prefix_cache else hit
