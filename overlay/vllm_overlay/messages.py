"""Logs each warning only once for a server and all the processes that it starts."""

import contextlib
import logging
import os
import zlib
from collections.abc import Iterator

from vllm_overlay.errors import StrictModeError, describe

# Children inherit it. The name must not start with VLLM_, a prefix that vLLM polices.
ALREADY_SAID = "_VLLM_OVERLAY_SAID"
_REMEMBERED = 200

logger = logging.getLogger("vllm_overlay")
# A library under vLLM's API server sets the root logger to ERROR, which would silence these.
logger.setLevel(logger.level or logging.WARNING)


def first_time(message: str) -> bool:
    said = os.environ.get(ALREADY_SAID, "").split()
    checksum = f"{zlib.crc32(message.encode(errors='replace')):x}"
    if checksum in said:
        return False
    os.environ[ALREADY_SAID] = " ".join([*said[-_REMEMBERED:], checksum])
    return True


def warn_once(message: str) -> None:
    """Warns on stderr, unless this process or one of its ancestors has already said the same."""
    if first_time(message):
        logger.warning("vllm-overlay: %s", message)


@contextlib.contextmanager
def warning_instead(consequence: str) -> Iterator[None]:
    """Turns an exception into a warning. Use it for work whose failure leaves vLLM as it is on stock."""
    try:
        yield
    except StrictModeError:
        raise
    except Exception as error:
        warn_once(f"{consequence}: {describe(error)}")
