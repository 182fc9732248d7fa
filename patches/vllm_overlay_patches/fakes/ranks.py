"""Forked processes that form vLLM's world group over gloo, on loopback."""

import contextlib
import io
import logging
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from vllm.distributed.parallel_state import init_distributed_environment

from vllm_overlay import describe
from vllm_overlay.runtime import load_as_plugin

_SECONDS_TO_JOIN = 60


def with_variables(**variables: str) -> Callable[[], None]:
    def configure() -> None:
        os.environ.update(variables)
        load_as_plugin()  # as each worker does

    return configure


def start_ranks(preparations: Sequence[Callable[[], None]]) -> list[str]:
    """Returns what each rank logged, followed by `joined` or its error."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        everyone_done = fork.Barrier(len(preparations))

        def be_rank(rank: int) -> None:
            log = io.StringIO()
            logging.getLogger("vllm_overlay").addHandler(logging.StreamHandler(log))
            try:
                preparations[rank]()
                init_distributed_environment(len(preparations), rank, f"file://{folder}/store", rank, "gloo")
                log.write("joined")
            except Exception as error:
                log.write(describe(error))
            Path(folder, str(rank)).write_text(log.getvalue())
            with contextlib.suppress(Exception):
                everyone_done.wait(_SECONDS_TO_JOIN)

        processes = [fork.Process(target=be_rank, args=(rank,)) for rank in range(len(preparations))]
        for process in processes:
            process.start()
        for process in processes:
            process.join(_SECONDS_TO_JOIN)
            process.kill()
        return [Path(folder, str(rank)).read_text() for rank in range(len(preparations))]
