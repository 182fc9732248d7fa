"""The health patches log under vLLM's logger, so that they follow its settings."""

import logging
import multiprocessing
import os

logger = logging.getLogger("vllm.overlay")


def label(name: str, pid: int | None) -> str:
    return f"{name} (pid {pid})"


def this_process() -> str:
    return label(multiprocessing.current_process().name, os.getpid())


def stacks(by_process: dict[str, str]) -> None:
    for process, text in by_process.items():
        logger.error("vllm-overlay: the Python stacks of %s:\n%s", process, text.strip())
