"""The real engine core over the paged model, and ways to break it."""

import logging


def start_engine(**options):
    """A client, and the messages that the overlay logs."""
    from vllm_overlay_patches.fakes.core import Client, core_config

    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("vllm.overlay")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    config = core_config(**{name: value for name, value in options.items() if name != "configure"})
    options.get("configure", id)(config)
    return Client(config), messages


def params(tokens=12, **options):
    from vllm.sampling_params import SamplingParams

    return SamplingParams(max_tokens=tokens, **options)


def break_allocation(when, times=None):
    from vllm.v1.core.kv_cache_manager import KVCacheManager

    from vllm_overlay_patches.engine.recovery.reproduction import raise_after

    raise_after(KVCacheManager, "allocate_slots", lambda _, request, *rest: when(request), times)


def is_bad(request):
    return request.request_id.startswith("bad")


def recoveries(messages):
    return sum("replays its requests" in each for each in messages)


def alone(client, prompt, tokens=12):
    name = client.add(prompt, params(tokens))
    client.run()
    return client.tokens(name)
