"""Parses the command line."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from vllm_overlay import __version__
from vllm_overlay.cli import explain, status, verify


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # An exception, unlike the default action, lets `verify` stop its processes and clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.command == "verify":
            exit_code = verify.run(options.names, as_json=options.json)
        elif options.command == "explain":
            exit_code = explain.run(options.file, as_json=options.json)
        else:
            exit_code = status.run(as_json=options.json, check=options.check)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return exit_code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vllm-overlay",
        description="Show and prove what the overlay does to vLLM, and explain crash logs.",
    )
    parser.add_argument("--version", action="version", version=f"vllm-overlay {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    status_command = commands.add_parser("status", help="show the versions and each patch's state")
    status_command.add_argument(
        "--check",
        action="store_true",
        help="exit 1 if the overlay is not active, or a patch is unrecognised or failed",
    )
    verify_command = commands.add_parser("verify", help="run each fault's reproduction, stock and patched")
    verify_command.add_argument("names", nargs="*", metavar="NAME", help="patches or families (default: all)")
    explain_command = commands.add_parser("explain", help="say which known fault a crash log shows")
    explain_command.add_argument(
        "file", nargs="?", metavar="FILE", help="a log, or - for stdin (the default)"
    )
    for command in (status_command, verify_command, explain_command):
        command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser
