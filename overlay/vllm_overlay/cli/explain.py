"""`vllm-overlay explain`: finds the first cause and the known faults in a log. It needs no vLLM."""

import contextlib
import sys
from dataclasses import asdict
from typing import Any

from vllm_overlay import __version__, runtime
from vllm_overlay.cli import causes, output
from vllm_overlay.cli.causes import quoted, shortened
from vllm_overlay.logs.diagnosis import Diagnosis, diagnose, foreign_faults, is_in_the_cause
from vllm_overlay.logs.reading import LogReader, UnreadableLog
from vllm_overlay.logs.scan import Findings, scan
from vllm_overlay.patch import Patch
from vllm_overlay.settings import ENABLE


def run(file: str | None, as_json: bool) -> int:
    if file in (None, "-") and sys.stdin is None:
        return _refuse("cannot read -: standard input is closed", as_json)
    if file is None and sys.stdin.isatty():
        return _refuse("name a log file, or pipe a log in", as_json)
    with output.stdout_to_stderr():
        patches, foreign = list(runtime.load_catalogue().patches.values()), foreign_faults()
    symptoms = {each for patch in patches for each in patch.symptoms}
    symptoms.update(each for fault in foreign for each in fault.symptoms)
    try:
        with _open(file) as stream:
            reader = LogReader(stream)
            findings = scan(reader.blocks(), symptoms)
    except (OSError, UnreadableLog) as error:
        return _refuse(f"cannot read {file or '-'}: {getattr(error, 'strerror', None) or error}", as_json)
    findings.is_incomplete = reader.damage is not None
    diagnoses = diagnose(findings, patches, foreign)
    if as_json:
        output.print_json(_as_json(diagnoses, findings, reader.damage))
    else:
        print(*map(output.printable, _as_text(diagnoses, findings, reader.damage)), sep="\n")
    return 0 if diagnoses else 1


def _open(file: str | None) -> Any:
    return contextlib.nullcontext(sys.stdin.buffer) if file is None or file == "-" else open(file, "rb")


def _refuse(why: str, as_json: bool) -> int:
    output.complain(why)
    if as_json:
        output.print_json({"overlay": __version__, "vllm": None, "error": why, "faults": []})
    return 2


def _as_text(diagnoses: list[Diagnosis], findings: Findings, damage: str | None) -> list[str]:
    lines = causes.as_text(findings, has_faults=bool(diagnoses))
    if not diagnoses and (findings.first_cause or findings.contained):
        lines += ["", "No known fault is in this log."]
    for each in diagnoses:
        fault = each.fault
        sharing = [other for other in diagnoses if other.quote == each.quote and other is not each]
        if not each.matters and any(other.matters for other in sharing):
            continue
        doubt = f" (one of {len(sharing) + 1} that leave this line)" if sharing and not each.matters else ""
        lines += ["", f"Known fault: {fault.name}{doubt}", f"  {quoted(each.quote)}"]
        if is_in_the_cause(each, findings) is False:
            lines.append("  That line is not part of the first cause.")
        if each.matters and sharing:
            others = ", ".join(other.fault.name for other in sharing)
            lines.append(f"  The log's configuration points to it: {getattr(fault, 'when', '')}.")
            lines.append(f"  Other faults can leave the same line: {others}.")
        if isinstance(fault, Patch):
            lines += [f"  With the patch {fault.name}, {fault.summary}.", f"  {_advice(each)}"]
            lines += [f"  {link}" for link in fault.upstream]
        else:
            lines += [f"  Cause: {fault.summary}.", f"  {_advice(each)}"]
    return [*lines, f"Only part was read: {damage}."] if damage else lines


def _advice(diagnosis: Diagnosis) -> str:
    fault, vllm = diagnosis.fault, diagnosis.vllm
    if not isinstance(fault, Patch):
        return f"No patch can reach it: {fault.remedy}."
    if diagnosis.in_force:
        verdict = "The patch was in force, so it could not cure this, or the cause is another."
    elif diagnosis.applies:
        verdict = f"It applies to the log's vLLM {vllm}."
    elif diagnosis.applies is False:
        verdict = f"It does not apply to the log's vLLM {vllm} (releases with the fault: {fault.releases})."
    else:
        doubt = f"vLLM {vllm} is no official release" if vllm else "The log names no vLLM version"
        verdict = f"{doubt} (releases with the fault: {fault.releases})."
    opt_in = f" It is opt-in: set {ENABLE}={fault.name}." if fault.opt_in and not diagnosis.in_force else ""
    return f"{verdict}{opt_in} Check with: vllm-overlay verify {fault.name}"


def _as_json(diagnoses: list[Diagnosis], findings: Findings, damage: str | None) -> dict[str, object]:
    faults = [
        {
            "name": each.fault.name,
            "summary": each.fault.summary,
            **asdict(shortened(each.quote)),
            "patch": each.fault.name if isinstance(each.fault, Patch) else None,
            "vllm": each.vllm,
            "applies": each.applies,
            "advice": _advice(each),
            "in_first_cause": is_in_the_cause(each, findings),
        }
        for each in diagnoses
    ]
    error = findings.innermost_error
    return {
        "overlay": __version__,
        "vllm": findings.vllm,
        "verdict": causes.verdict(findings),
        "first_cause": causes.as_json(findings.first_cause) if findings.first_cause else None,
        "contained": list(map(causes.as_json, findings.contained)),
        "faults": faults,
        "innermost_error": asdict(shortened(error)) if error else None,
        "incomplete": damage,
    }
