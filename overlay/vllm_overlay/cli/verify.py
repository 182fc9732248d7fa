"""`vllm-overlay verify`: chooses the patches, shows progress and prints the verdicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from vllm_overlay import __version__, runtime
from vllm_overlay.cli import output
from vllm_overlay.proof.results import Proof, SideReport
from vllm_overlay.proof.runner import Verification, verify
from vllm_overlay.settings import split_names, unknown_name


def run(names: Sequence[str], as_json: bool, is_verbose: bool = False) -> int:
    with output.stdout_to_stderr():
        catalogue = runtime.load_catalogue()
    wanted = set(split_names(",".join(names))) or catalogue.names()
    if unknown := sorted(wanted - catalogue.names()):
        output.complain(unknown_name(unknown[0], catalogue.names()))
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
    with output.progress() as progress:
        result = verify(patches, progress) if patches else Verification(None, [])
    for status in catalogue.unloadable:
        if status.name in wanted:
            unloadable = SideReport(error=status.reason)
            result.proofs.append(Proof(status.name, unloadable, unloadable))
    if as_json:
        proofs = [_as_json(proof) for proof in result.proofs]
        output.print_json(
            {"overlay": __version__, "vllm": result.vllm, "patches": proofs, "summary": _summary(result)}
        )
    else:
        _print_text(result, is_verbose)
    return 0 if all(proof.passed for proof in result.proofs) else 1


def _print_text(result: Verification, is_verbose: bool) -> None:
    print(f"vllm-overlay {__version__} on vLLM {result.vllm or '(not imported)'}\n")
    output.print_table(
        ("Patch", "Result", "Evidence"),
        [(proof.name, proof.verdict.value, proof.reason) for proof in result.proofs],
    )
    notes = [note for proof in result.proofs for note in _notes(proof, is_verbose)]
    if not is_verbose and any(proof.stand_ins or proof.not_tried for proof in result.proofs):
        notes.append("--verbose says which fakes played the device and the model, and what was not tried.")
    if notes:
        print("", *notes, sep="\n")
    summary = _summary(result)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in summary["verdicts"].items())
    print(f"\nPatches: {counts}. Cases: {summary['cases']}, of which {summary['not_tried']} not tried.")


def _notes(proof: Proof, is_verbose: bool) -> Iterator[str]:
    if is_verbose:
        for why in dict.fromkeys(proof.not_tried.values()):
            cases = "; ".join(case for case, reason in proof.not_tried.items() if reason == why)
            yield f"Not tried for {proof.name} ({cases}): {why}."
        if proof.stand_ins:
            yield f"Faked for {proof.name}: {'; '.join(proof.stand_ins)}."
    if proof.switched_on_for_the_run:
        yield f"{proof.name} is opt-in, and was switched on for this run only."


def _summary(result: Verification) -> dict[str, Any]:
    return {
        "verdicts": Counter(proof.verdict.value for proof in result.proofs),
        "cases": sum(len(proof.stock.observations) for proof in result.proofs),
        "not_tried": sum(len(proof.not_tried) for proof in result.proofs),
    }


def _as_json(proof: Proof) -> dict[str, object]:
    def cases(report: SideReport) -> list[dict[str, object]]:
        return [
            {
                "case": each.case,
                "outcome": each.outcome.value,
                "finding": each.outcome.value,
                "controlled": each.controlled,
                "detail": each.detail,
                "log": each.log,
            }
            for each in report.observations
        ]

    return {
        "name": proof.name,
        "result": proof.verdict.value,
        "verdict": proof.verdict.value,
        "reason": proof.reason,
        "unexpected": proof.unexpected,
        "stand_ins": proof.stand_ins,
        "switched_on_for_the_run": proof.switched_on_for_the_run,
        "stock": cases(proof.stock),
        "patched": cases(proof.patched),
    }
