"""Fake devices and models for the reproductions. A server never imports this package."""

import contextlib
import importlib
import importlib.util

from vllm_overlay import NotTried

SCRIPTED_MODEL = "a script plays the model, on the CPU"
DICTATED_ANSWERS = "a script plays the engine, behind vLLM's own routes and parsers"
PAGED_MODEL = "a hash of the cache blocks that it reads plays the model, on the CPU"
SIMULATION = "a hash of the states that it reads plays the model, the workers and any remote cache"
HOST_MEMORY = "host memory plays the GPU's, and no kernel runs"
PRETEND_CUDA = "a pretend CUDA device, on which no kernel runs"
TOKEN_COUNTS = "a pretend CUDA device, and token counts in place of Mamba states"
INTERPRETER = "Triton's interpreter plays the GPU"
FAKE_GPU = "a fake GPU, which replays CUDA graphs and runs the kernels in Triton's interpreter"
TORCH_FOR_SYCL = "torch, on the CPU, plays the XPU's kernel"

# These take most of each preload's time. None of them asks vLLM for its platform.
_SLOW_LIBRARIES = (
    "transformers.models.auto.image_processing_auto",
    "transformers.models.auto.modeling_auto",
    "torch._inductor.compile_fx",
    "xgrammar",
    "aiohttp",
    "fastapi",
    "openai",
    "compressed_tensors",
    "mistral_common.tokens.tokenizers.mistral",
    "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",
)


def require(available: object, what: str) -> None:
    if not available:
        raise NotTried(f"this install has no {what}")


def require_triton() -> None:
    require(importlib.util.find_spec("triton"), "Triton")


def before_preloads() -> None:
    for library in _SLOW_LIBRARIES:
        with contextlib.suppress(Exception):  # a preload that needs it reports the error
            importlib.import_module(library)


def prepare() -> None:
    """Call this before importing any of vLLM's submodules, since they keep the platform that they saw."""
    importlib.import_module(f"{__name__}.device").become_the_platform()
    importlib.import_module(f"{__name__}.engine").warm_up()
    for shared in ("served", "simulation.playing"):
        with contextlib.suppress(Exception):  # a case that needs it reports the error
            importlib.import_module(f"{__name__}.{shared}")


def prepare_routes() -> None:
    """Like `prepare`, with the web application's modules."""
    prepare()
    importlib.import_module(f"{__name__}.web").warm_up()


def prepare_cuda() -> None:
    """Like `prepare`, for code that only a CUDA worker reaches."""
    importlib.import_module(f"{__name__}.cuda").become_the_platform()
    importlib.import_module("vllm.model_executor.warmup.kernel_warmup")
    importlib.import_module(f"{__name__}.worker").llama_config()
    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module("triton.runtime.cache").triton_key()  # hashes all of Triton, once a process


def prepare_kv_planning() -> None:
    """Like `prepare_cuda`, for planning a hybrid model's KV cache."""
    importlib.import_module(f"{__name__}.cuda").become_the_platform()
    importlib.import_module(f"{__name__}.kv_engine").warm_up()


def prepare_gdn() -> None:
    """Like `prepare`, for a Gated DeltaNet layer."""
    interpreter = importlib.import_module(f"{__name__}.interpreter")
    interpreter.switch_on()
    importlib.import_module(f"{__name__}.device").become_the_platform()
    importlib.import_module(f"{__name__}.gdn").layer_class()
    interpreter.follow_aliases()


def prepare_fake_gpu() -> None:
    """Like `prepare`, for whole engines on the fake GPU."""
    importlib.import_module(f"{__name__}.fake_gpu.device").become_the_platform()
    importlib.import_module(f"{__name__}.fake_gpu.engine").import_ahead()
