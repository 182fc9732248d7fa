"""Logs a server's arguments, as it does when it starts."""

import logging
from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import logged, web


def _is_logged(flag: str, is_secret: bool) -> None:
    homes = ("serve.utils.api_utils", "utils", "common.startup")
    log_arguments = web.found_in("log_non_default_args", *(f"entrypoints.{each}" for each in homes))
    arguments, log = web.arguments_of(flag, "sesame"), logged.from_now_on()
    logging.getLogger("vllm").setLevel(logging.INFO)
    log_arguments(arguments)
    if ("sesame" in log.getvalue()) == is_secret:
        raise Fault(f"the log {'has' if is_secret else 'lacks'} the value of {flag}")
    if "sesame" not in str(arguments):
        raise Fault(f"the server has lost the value of {flag}")


CASES = Cases(control=partial(_is_logged, "--revision", False))
CASES.add("--api-key", _is_logged, "--api-key", True)
CASES.add("--hf-token", _is_logged, "--hf-token", True)
