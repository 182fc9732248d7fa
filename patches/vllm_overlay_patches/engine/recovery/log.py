"""Logs recoveries. An exception can list a prompt's token ids, so long runs of numbers are left out."""

import logging
import re
import traceback

PATCH = "engine-recovery"
_TOKENS = re.compile(r"-?\d+(?:,\s*-?\d+){5,}")

logger = logging.getLogger("vllm.overlay")


def recovered(cause: str, error: BaseException) -> None:
    trace = _TOKENS.sub("...", "".join(traceback.format_exception(error)).rstrip())
    logger.error("vllm-overlay: the engine replays its requests after a fault (cause: %s)\n%s", cause, trace)
