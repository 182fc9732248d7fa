"""Cleans each error message as it is built, since some routes bypass vLLM's own `sanitize_message`."""

import os
import re
import sys
from functools import partial
from typing import Any

from vllm_overlay import Target, modules

_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)", re.IGNORECASE)
_FRAME = re.compile(r'File "[^"\n]{1,4096}", line \d+(, in \S+)?')


def _clean(kind: str, field: str, target: Target) -> None:
    def step(_: None, error: Any) -> None:
        message = _FRAME.sub("<source>", _ADDRESS.sub("", getattr(error, field)))
        for folder in folders:
            message = message.replace(folder, "<path>/")
        setattr(error, field, message)

    homes = (os.path.dirname(os.path.dirname(modules.locate("vllm") or "")), sys.prefix, sys.base_prefix)
    # A folder as short as /usr tells nothing, and may be part of what the client sent.
    folders = [home + os.sep for home in homes if home.count(os.sep) > 1]
    target.find(kind)
    target.after(f"{kind}.__init__", step)


clean_errors = partial(_clean, "ErrorInfo", "message")
clean_anthropic_errors = partial(_clean, "AnthropicError", "message")
clean_realtime_errors = partial(_clean, "ErrorEvent", "error")
