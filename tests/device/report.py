"""What a check found, and the Markdown that shows it."""

from typing import NamedTuple

from vllm_overlay import NotTried
from vllm_overlay.errors import describe

FORMAT = 1
PASSED, FAILED, NOT_TRIED = "passed", "FAILED", "not tried"
_LONGEST_EVIDENCE = 1500


class Finding(NamedTuple):
    check: str
    result: str
    evidence: str


def finding(check, judge, *arguments):
    """`judge` returns whether all is well, and the evidence."""
    try:
        passed, evidence = judge(*arguments)
    except NotTried as reason:
        return Finding(check, NOT_TRIED, str(reason))
    except Exception as error:
        return Finding(check, FAILED, describe(error)[-_LONGEST_EVIDENCE:])
    return Finding(check, PASSED if passed else FAILED, evidence)


def render(machine, findings, seconds):
    results = [each.result for each in findings]
    counts = ", ".join(f"{results.count(each)} {each.lower()}" for each in (PASSED, FAILED, NOT_TRIED))
    rows = [("Check", "Result", "Evidence"), ("---",) * 3, *findings]
    return "\n".join(
        [
            f"# vllm-overlay device report (format {FORMAT})\n",
            *(f"- {name}: {value}" for name, value in machine.items()),
            f"\n{counts}, in {seconds:.0f} s.\n",
            *("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows),
            "",
        ]
    )
