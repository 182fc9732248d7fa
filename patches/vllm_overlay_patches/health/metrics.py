"""Registers gauges and counters on /metrics, whether or not vLLM's own metrics are on."""

import contextlib
import functools
import importlib
from typing import Any


def gauge(name: str, meaning: str, *labels: str) -> Any:
    """With several API servers, the greatest of their values shows."""
    return _registered(_made("Gauge", name, meaning, labels, multiprocess_mode="livemax"))


def counter(name: str, meaning: str, *labels: str) -> Any:
    return _registered(_made("Counter", name, meaning, labels))


@functools.cache
def _made(kind: str, *description: object, **options: object) -> Any:
    return getattr(importlib.import_module("prometheus_client"), kind)(*description, registry=None, **options)


def _registered(metric: Any) -> Any:
    # Each new stat logger of vLLM's takes every metric that starts with vllm: out of the registry.
    with contextlib.suppress(ValueError):  # it is still there
        importlib.import_module("prometheus_client").REGISTRY.register(metric)
    return metric
