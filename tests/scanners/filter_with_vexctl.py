"""Has OpenVEX's own tool apply our document to a scanner's report that lists every advisory."""

import json
import subprocess
import tempfile
from pathlib import Path

import advisory_table
from vllm_overlay.advisories import vex

RELEASE = "0.26.0"

findings = advisory_table.findings_on(RELEASE, with_opt_ins=False)
# Scanners go by the CVE where there is one.
names = {
    next((alias for alias in each.advisory.aliases if alias.startswith("CVE")), name): each
    for name, each in findings.items()
}
results = [{"ruleId": name, "message": {"text": name}} for name in names]
report = {"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "scanner"}}, "results": results}]}
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "scan.sarif.json").write_text(json.dumps(report))
    Path(folder, "overlay.vex.json").write_text(json.dumps(vex.document(list(findings.values()), RELEASE)))
    filtered = subprocess.check_output(
        ["vexctl", "filter", "scan.sarif.json", "overlay.vex.json"], cwd=folder
    )
left = {each["ruleId"] for each in json.loads(filtered)["runs"][0]["results"]}
wanted = {
    name
    for name, each in names.items()
    if each.status == "open" or (each.status == "closed" and each.advisory.remains)
}
assert left == wanted, left ^ wanted
print(f"vexctl leaves the {len(left)} advisories that are open or closed in part, of {len(names)}")
