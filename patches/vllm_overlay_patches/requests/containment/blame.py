"""Logs which request has failed."""

import logging

from vllm_overlay_patches.common import failures

PATCH = "request-containment"


def report(request_id: str, doing: str, error: BaseException) -> str:
    """Logs the traceback, and returns the reason to give, which holds no detail of the server."""
    logger = logging.getLogger("vllm.overlay")
    logger.error(
        "vllm-overlay: request %r failed while %s, and ends alone", request_id, doing, exc_info=error
    )
    return f"{failures.SERVERS_FAULT}{type(error).__name__} while {doing}"
