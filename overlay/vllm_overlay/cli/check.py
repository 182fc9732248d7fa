"""`vllm-overlay check`: tests whether a running server's answers are what its model computes."""

import argparse
import json
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from vllm_overlay.check.client import Client
from vllm_overlay.check.examination import AGREES, DEFAULT_CONCURRENCY, DISAGREES, Examination, Finding
from vllm_overlay.check.patterns import DEFAULT_REQUESTS
from vllm_overlay.cli import output
from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.shipped import shipped

_NEVER_TESTED = "preemption, KV connectors, images or pooling"


def add_to(commands: Any) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        "check", help="test a running server's answers, with or without the overlay"
    )
    command.add_argument("--url", required=True, help="the server's address; this needs no vLLM")
    command.add_argument("--api-key", help="default: the variable VLLM_API_KEY")
    command.add_argument("--model", help="a served model or LoRA adapter (default: the first)")
    for name, most, default, meaning in (
        ("--max-num-batched-tokens", 1 << 30, None, "the server's, to test the end of a chunked prefill"),
        ("--requests", 10_000, DEFAULT_REQUESTS, "about how many answers to test (default: %(default)s)"),
        ("--concurrency", 256, DEFAULT_CONCURRENCY, "the most requests at once (default: %(default)s)"),
    ):
        command.add_argument(name, type=_number_up_to(most), default=default, metavar="N", help=meaning)
    return command


def _number_up_to(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and 1 <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most}")
        return int(text)

    return parse


def run(options: argparse.Namespace) -> int:
    findings: list[Finding] = []
    report: dict[str, Any] = {"url": options.url}
    try:
        client = Client(options.url, options.api_key or os.environ.get("VLLM_API_KEY"), options.model)
        with output.progress() as show:
            sizes = options.max_num_batched_tokens, options.requests, options.concurrency
            examination = Examination(client, *sizes, show)
            report |= {"model": client.model, "noise": examination.noise, "tolerance": examination.tolerance}
            findings.extend(examination.findings())
    except Refusal as refusal:  # what was found until then is still reported
        report["error"] = str(refusal)
    patches = _patches_by_pattern()
    if options.json:
        patterns = [asdict(each) | {"patches": patches[each.pattern]} for each in findings]
        output.print_json(report | {"patterns": patterns})
    elif findings:
        _print(report, findings, patches)
    if "error" in report:
        output.complain(report["error"])
    return 1 if any(each.result == DISAGREES for each in findings) else 2 * ("error" in report)


def _patches_by_pattern() -> dict[str, list[str]]:
    patches: dict[str, list[str]] = defaultdict(list)
    for listed in shipped("check_patterns.json", json.loads):
        for pattern, names in listed.items():
            patches[pattern] += names
    return patches


def _print(report: dict[str, Any], findings: list[Finding], patches: dict[str, list[str]]) -> None:
    print(output.printable(f"{report['model']} at {report['url']}"))
    print(f"Rounding noise: {report['noise']:.3f} nats. Tolerance: {report['tolerance']:.3f} nats.\n")
    rows = [(each.pattern, each.result, _detail(each, patches[each.pattern])) for each in findings]
    output.print_table(("Pattern", "Result", "Detail"), rows)
    wrong, tested = sum(each.wrong for each in findings), sum(each.requests for each in findings)
    print(f"\n{wrong} of {tested} answers disagree with a plain prefill of the same text.")
    if wrong:
        print("`vllm-overlay status --url` tells whether the server has those patches.")
    print(f"This check never tests {_NEVER_TESTED}.")


def _detail(finding: Finding, patches: list[str]) -> str:
    largest = "" if finding.largest_difference is None else f"{finding.largest_difference:.3f} nats"
    if finding.result == AGREES:
        return f"{finding.requests} answers, within {largest}"
    if finding.result == DISAGREES:
        how = "; ".join(filter(None, (largest and f"by up to {largest}", finding.reason)))
        return f"{finding.wrong} of {finding.requests} answers ({how or 'NaN'}). See {', '.join(patches)}."
    return finding.reason
