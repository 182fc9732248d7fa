"""Parses the command line."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import TextIO

from vllm_overlay import __version__
from vllm_overlay.advisories.record import SEVERITIES
from vllm_overlay.cli import audit, check, demo, explain, output, status, verify
from vllm_overlay.settings import read_settings

_ERROR = {"status": 1, "verify": 1, "explain": 2, "audit": 2, "check": 2, "demo": 2}


class _HungUp(KeyboardInterrupt):
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, for_vllm = parser.parse_known_args(arguments)
    if for_vllm and options.command not in ("status", "audit"):
        parser.error(f"unrecognized arguments: {' '.join(for_vllm)}")
    if (error := read_settings().error) and options.command not in ("explain", "check"):
        parser.exit(2, f"vllm-overlay: {output.printable(error)}\n")
    # An exception, unlike the default action, lets `verify` stop its processes and clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, _hang_up)
    if sys.stderr is None:
        sys.stderr = _discard(2)
    if sys.stdout is None:
        sys.stdout = _discard(1)
        output.complain("cannot write the report: standard output is closed")
        return _ERROR[options.command]
    try:
        if options.command == "verify":
            exit_code = verify.run(options.names, options.json, options.verbose)
        elif options.command == "explain":
            exit_code = explain.run(options.file, as_json=options.json)
        elif options.command == "demo":
            exit_code = demo.run()
        elif options.command == "check":
            exit_code = check.run(options)
        elif options.command == "audit":
            exit_code = audit.run(options.release, options.json, options.vex, options.fail_on, for_vllm)
        else:
            exit_code = status.run(options, for_vllm)
        sys.stdout.flush()
    except _HungUp:
        return 128 + signal.SIGHUP
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        _discard(1)  # or Python tries to write the rest again as it exits
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        place = f" ({error.filename})" if error.filename else ""
        output.complain(f"{options.command} cannot go on: {error.strerror or error}{place}")
        _discard(2)
        return _ERROR[options.command]
    return exit_code


def _hang_up(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the shell sends a second, which would stop the clean-up
    raise _HungUp


def _discard(descriptor: int) -> TextIO:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    return open(descriptor, "w", closefd=False)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vllm-overlay",
        description="Show and prove what the overlay does to vLLM, check a server's answers, "
        "explain crash logs, and audit advisories.",
    )
    parser.add_argument("--version", action="version", version=f"vllm-overlay {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    status_command = commands.add_parser(
        "status",
        help="show the versions and each patch's state",
        allow_abbrev=False,  # or it would take some of vLLM's flags for its own
        usage="%(prog)s [--all] [--json] [--check] [--target RELEASE] [--url URL | [MODEL] [FLAG ...]]",
        epilog="Given the model and flags of your `vllm serve`, it gives a short report for that server.",
    )
    status_command.add_argument("--all", action="store_true", help="list every patch, with its state")
    status_command.add_argument("--url", help="report on the server that runs there; this needs no vLLM")
    status_command.add_argument(
        "--target", metavar="RELEASE", help="say what that release of vLLM would change"
    )
    status_command.add_argument(
        "--check",
        action="store_true",
        help="exit 1 if the overlay is not active, or a patch is unrecognised or failed",
    )
    verify_command = commands.add_parser("verify", help="run each fault's reproduction, stock and patched")
    verify_command.add_argument("names", nargs="*", metavar="NAME", help="patches or families (default: all)")
    verify_command.add_argument("--verbose", action="store_true", help="also say what was faked or not tried")
    commands.add_parser("demo", help="kill an engine under a live stream, on stock and with the overlay")
    explain_command = commands.add_parser(
        "explain", help="find the first cause and the known faults in a log"
    )
    explain_command.add_argument(
        "file", nargs="?", metavar="FILE", help="a log or a report, or - for stdin (the default)"
    )
    audit_command = commands.add_parser(
        "audit",
        help="list vLLM's published advisories as closed or open",
        allow_abbrev=False,
        epilog="Given the model and flags of your `vllm serve`, it leaves out those that need others.",
    )
    audit_command.add_argument(
        "--release", help="report on that release of vLLM, which need not be installed"
    )
    audit_command.add_argument(
        "--fail-on",
        type=lambda word: word.lower().replace("moderate", "medium"),
        choices=SEVERITIES,
        help="exit 1 if an open advisory is this severe or worse, or has no severity",
    )
    audit_format = audit_command.add_mutually_exclusive_group()
    audit_format.add_argument("--vex", action="store_true", help="print an OpenVEX document, for scanners")
    for command in (status_command, verify_command, explain_command, audit_format, check.add_to(commands)):
        command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser
