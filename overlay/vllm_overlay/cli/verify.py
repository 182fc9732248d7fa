"""`vllm-overlay verify`: chooses the patches, shows progress and prints the verdicts."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

from vllm_overlay import __version__, runtime
from vllm_overlay.cli import output
from vllm_overlay.proof.results import Proof, SideReport
from vllm_overlay.proof.runner import Verification, verify
from vllm_overlay.settings import split_names, unknown_name


def run(names: Sequence[str], as_json: bool) -> int:
    with output.stdout_to_stderr():
        catalogue = runtime.load_catalogue()
    wanted = set(split_names(",".join(names))) or catalogue.names()
    if unknown := sorted(wanted - catalogue.names()):
        print(f"vllm-overlay: {unknown_name(unknown[0], catalogue.names())}", file=sys.stderr)
        return 2
    if not (output.vllm_is_installed() and wanted):
        why = (
            output.NO_VLLM if wanted else "No patches were found: the overlay's package metadata is missing."
        )
        if as_json:
            output.print_json({"overlay": __version__, "vllm": None, "error": why, "patches": []})
        else:
            print(why)
        return 1

    patches = [patch for patch in catalogue.patches.values() if {patch.name, patch.family} & wanted]
    with _progress() as progress:
        result = verify(patches, progress) if patches else Verification(None, [])
    for status in catalogue.unloadable:
        if status.name in wanted:
            unloadable = SideReport(error=status.reason)
            result.proofs.append(Proof(status.name, unloadable, unloadable))
    if as_json:
        proofs = [_as_json(proof) for proof in result.proofs]
        output.print_json({"overlay": __version__, "vllm": result.vllm, "patches": proofs})
    else:
        _print_text(result)
    return 0 if all(proof.passed for proof in result.proofs) else 1


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda step: print(step, file=sys.stderr, flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as spinner:
        yield lambda step: spinner.update(Text(step))


def _print_text(result: Verification) -> None:
    print(f"vllm-overlay {__version__} on vLLM {result.vllm or '(not imported)'}\n")
    output.print_table(
        ("Patch", "Result", "Evidence"),
        [(proof.name, proof.verdict.value, proof.reason) for proof in result.proofs],
    )
    notes = []
    for proof in result.proofs:
        if proof.stand_ins:
            notes.append(f"Stand-in for {proof.name}: {'; '.join(proof.stand_ins)}.")
        if proof.switched_on_for_the_run:
            notes.append(f"{proof.name} is opt-in, and was switched on for this run only.")
    if notes:
        print("", *notes, sep="\n")


def _as_json(proof: Proof) -> dict[str, object]:
    def cases(report: SideReport) -> list[dict[str, str]]:
        return [
            {"case": each.case, "outcome": each.outcome.value, "detail": each.detail, "log": each.log}
            for each in report.observations
        ]

    return {
        "name": proof.name,
        "result": proof.verdict.value,
        "reason": proof.reason,
        "stand_ins": proof.stand_ins,
        "switched_on_for_the_run": proof.switched_on_for_the_run,
        "stock": cases(proof.stock),
        "patched": cases(proof.patched),
    }
