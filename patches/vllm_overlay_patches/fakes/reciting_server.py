"""`vllm serve` over a fake model that recites one text, for `vllm-overlay demo`."""

import importlib
import os
import sys
import time
from typing import Any

from vllm_overlay_patches import fakes

_TEXT = (
    "The engine is killed while it writes this line. Its successor goes on from the last token that "
    "the client was sent, so that none is lost or repeated."
)
_SECONDS_FOR_A_TOKEN = 0.02


def _recite(_: object, row: Any, context: list[int], __: object) -> int:
    """The context is read from the KV cache's blocks, so the text ends early if a replay has spoilt them."""
    model = importlib.import_module(f"{__package__}.model")
    script, said = model.encode(_TEXT), context[len(row.request.prompt_token_ids) :]
    time.sleep(_SECONDS_FOR_A_TOKEN)
    return int([*script, model.STOP][len(said)] if said == script[: len(said)] else model.STOP)


def _host_kv_cache(engine: object, config: Any) -> Any:
    config.cache_config.num_gpu_blocks = 64
    return importlib.import_module(f"{__package__}.core").host_kv_cache(engine, config)


def main() -> None:
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"  # so that the engine has the fakes too
    fakes.prepare()
    served: Any = importlib.import_module(f"{__package__}.served")
    served.paged_model.PagedRunner._choose = _recite
    served.EngineCore._initialize_kv_caches = _host_kv_cache
    folder = importlib.import_module(f"{__package__}.model").model_folder()
    flags = ["--worker-cls", f"{served.__name__}.Worker", "--dtype", "float32", "--block-size", "16"]
    sys.argv[1:1] = ["serve", folder, *flags, "--enforce-eager", "--no-async-scheduling"]
    importlib.import_module("vllm.entrypoints.cli.main").main()


if __name__ == "__main__":
    main()
