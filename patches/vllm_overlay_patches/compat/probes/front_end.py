"""Probes of the API server: its routes, its handling of media, and the way of outputs from the engine."""

import importlib
import inspect

from vllm_overlay import Target
from vllm_overlay_patches.compat import authentication
from vllm_overlay_patches.compat.code import mentions, names_used_by, source_of
from vllm_overlay_patches.compat.probes import Finding, finding, probe

OUTPUT_LOOP_VARIABLES = ("engine_core_output", "request_outputs", "reqs_to_abort")
"""request-containment reads these from the traceback of `process_outputs`."""


def _own_source(target: Target) -> str:
    return source_of(target.module.__name__)


@probe()
def one_output_can_fail_them_all(target: Target) -> Finding:
    code = inspect.unwrap(target.get("OutputProcessor.process_outputs")).__code__
    return finding(faulty={*OUTPUT_LOOP_VARIABLES} <= {*code.co_varnames})


@probe("a delta with no tokens has no logprobs")
def repeats_logprobs_in_empty_deltas(target: Target) -> Finding:
    return finding(fixed="logprobs[:0]" in _own_source(target))


@probe("the engine waits until ZeroMQ has sent a buffer before it reuses it")
def reuses_a_buffer_being_sent(target: Target) -> Finding:
    used = names_used_by(target.get("EngineCoreProc.process_output_sockets"))
    return finding(faulty="encode_into" in used, fixed="_send_msg_tracking_payload" in used)


@probe("the detokenizer knows at which token a stop string ends")
def keeps_tokens_after_a_stop_string(_: Target) -> Finding:
    return finding(fixed="token_offsets" in source_of("vllm.v1.engine.detokenizer"))


@probe("an error ends a request with streaming input")
def continues_streaming_input_after_an_error(target: Target) -> Finding:
    faulty = target.has("RequestState.apply_streaming_update")
    return finding(faulty=faulty, fixed="streaming_chunk_boundary" in _own_source(target))


@probe("streaming input with no chunk starts no request")
def answers_empty_streaming_input(target: Target) -> Finding:
    faulty = target.has("AsyncLLM._add_streaming_input_request")
    return finding(faulty=faulty, fixed="any_added" in _own_source(target))


@probe("this release refreshes its set of stop tokens")
def keeps_a_stale_stop_set(target: Target) -> Finding:
    target.find("SamplingParams._stop_token_ids_set")
    update = target.get("SamplingParams.update_from_generation_config")
    return finding(fixed="_stop_token_ids_set" in names_used_by(update))


@probe("this release accepts a null max_tokens")
def asserts_on_null_max_tokens(target: Target) -> Finding:
    return finding(fixed=target.has("CompletionRequest.normalize_null_max_tokens"))


@probe("this release passes on the error of a stream")
def garbles_anthropic_stream_errors(target: Target) -> Finding:
    faulty = target.has("AnthropicServingMessages.message_stream_converter")
    return finding(faulty=faulty, fixed=target.has("_StreamError"))


@probe("this release answers any ValueError with HTTP 400")
def answers_a_value_error_with_500(_: Target) -> Finding:
    refusal = importlib.import_module("vllm.exceptions").VLLMValidationError
    return finding(fixed=issubclass(refusal, ValueError))


@probe()
def sanitizes_messages_here(target: Target) -> Finding:
    return finding(faulty=target.find("sanitize_message").__module__ == target.module.__name__)


@probe("this release shortens validation errors")
def reports_every_validation_error(_: Target) -> Finding:
    handlers = source_of("vllm.entrypoints.serve.exception_handling.handlers.validation")
    return finding(fixed="_MAX_REPORTED_ERRORS" in handlers)


@probe("this release dumps a response by its field aliases")
def dumps_responses_without_aliases(_: Target) -> Finding:
    return finding(fixed="by_alias=True" in source_of("vllm.entrypoints.openai.responses.api_router"))


@probe("this release keeps a pool of tokenizers")
def shares_one_tokenizer(target: Target) -> Finding:
    return finding(fixed=target.has("maybe_make_thread_pool"))


@probe("this vLLM's /health asks the engine itself")
def health_ignores_progress(target: Target) -> Finding:
    return finding(fixed="engine_core" in names_used_by(target.get("AsyncLLM.check_health")))


@probe("this release masks secrets in its log")
def logs_secret_arguments(target: Target) -> Finding:
    return finding(faulty=target.has("log_non_default_args"), fixed=target.has("redact_sensitive_args"))


@probe()
def has_api_key_middleware(_: Target) -> Finding:
    return finding(faulty="def verify_token(" in authentication.source())


@probe("this release checks the API key by the path that is routed")
def guards_the_unrouted_path(_: Target) -> Finding:
    return finding(fixed="get_route_path(" in authentication.source())


@probe("this release tags each extra key of a block hash")
def hashes_salt_and_lora_name_alike(_: Target) -> Finding:
    return finding(fixed='("cache_salt", ' in source_of("vllm.v1.core.kv_cache_utils"))


@probe("this release generates its own keys for queries")
def keys_queries_by_request_id(target: Target) -> Finding:
    return finding(fixed="late_interaction_query_keys" in _own_source(target))


@probe("touching an absent key leaves the cache as it was")
def touch_inserts_absent_keys(target: Target) -> Finding:
    target.find("LRUCache.touch")
    cache = target.get("LRUCache")(1)
    cache.touch("absent")
    return finding(fixed=not cache.order)


@probe()
def multimodal_caches_can_diverge(_: Target) -> Finding:
    return finding(faulty="class MultiModalReceiverCache" in source_of("vllm.multimodal.cache"))


@probe()
def takes_rgb_images_as_they_are(target: Target) -> Finding:
    return finding(faulty="mode" in names_used_by(target.get("ImageMediaIO._convert_image_mode")))


@probe("this release has its own budget for a request's media")
def loads_media_without_a_budget(_: Target) -> Finding:
    return finding(fixed="decoded_budget" in source_of("vllm.multimodal.media.image"))


@probe("this release serves the route only with --enable-scale-out, for trusted clients")
def trusts_client_features(target: Target) -> Finding:
    faulty = target.has("ServingTokens.serve_tokens") and "kwargs_data" in _own_source(target)
    fixed = "enable_scale_out" in source_of("vllm.entrypoints.scale_out.factories")
    return finding(faulty=faulty, fixed=fixed)


@probe()
def caches_every_moss_processor(target: Target) -> Finding:
    get_processor = target.find("MossAudioProcessingInfo.get_hf_processor")
    return finding(faulty=mentions(get_processor, "_hf_processor_cache"))
