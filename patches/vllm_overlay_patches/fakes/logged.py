"""Collects what this process logs."""

import io
import logging
from typing import Any


def from_now_on() -> io.StringIO:
    """A handler would not last: vLLM sets its loggers up again as a server starts."""
    text, make = io.StringIO(), logging.getLogRecordFactory()

    def make_and_keep(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        print(record.getMessage(), file=text)
        return record

    logging.setLogRecordFactory(make_and_keep)
    return text
