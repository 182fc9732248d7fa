"""Writes the findings as an OpenVEX 0.2.0 document, for vulnerability scanners."""

import uuid
from collections.abc import Sequence
from datetime import datetime, timezone
from urllib.parse import quote

from vllm_overlay.advisories.findings import CLOSED, OPEN, Finding
from vllm_overlay.versions import __version__


def document(findings: Sequence[Finding], version: str) -> dict[str, object]:
    return {
        "@context": "https://openvex.dev/ns/v0.2.0",
        "@id": uuid.uuid4().urn,
        "author": "vllm-overlay",
        "timestamp": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "version": 1,
        "tooling": f"vllm-overlay {__version__}",
        "statements": [_statement(each, version) for each in findings],
    }


def _statement(finding: Finding, version: str) -> dict[str, object]:
    advisory = finding.advisory
    about: dict[str, object] = {
        "vulnerability": {"@id": advisory.link, "name": advisory.id, "aliases": list(advisory.aliases)},
        "products": [{"@id": f"pkg:pypi/vllm@{quote(version)}"}],
    }
    if finding.status == OPEN or (finding.status == CLOSED and advisory.remains):
        action = (
            finding.action or advisory.workaround or "Upgrade vLLM, unless what remains cannot reach you."
        )
        return about | {"status": "affected", "status_notes": finding.reason, "action_statement": action}
    if advisory.is_fixed_in(version):
        return about | {"status": "fixed", "status_notes": finding.reason}
    # OpenVEX keeps `inline_mitigations_already_exist` for what cannot be switched off, as a patch can.
    is_closed = finding.status == CLOSED
    why = "vulnerable_code_cannot_be_controlled_by_adversary" if is_closed else "vulnerable_code_not_present"
    return about | {"status": "not_affected", "justification": why, "impact_statement": finding.reason}
