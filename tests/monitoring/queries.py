"""The queries of the dashboard and the alerts. As a program, it prints the former as rules for promtool."""

import json
import re
from pathlib import Path

PROJECT = Path(__file__).parents[2]
_ADDED_BY_PROMETHEUS = {"instance", "job"}


def of_the_dashboard():
    panels = json.loads((PROJECT / "monitoring/dashboard.json").read_text())["panels"]
    queries = (target["expr"] for panel in panels for target in panel["targets"])
    return [each.replace("$instance", ".*").replace("$__rate_interval", "1m") for each in queries]


def unknown_to(metrics):
    """Returns the series and labels that our queries or the manual name, and a real /metrics lacks."""
    labels = {}
    for name, written in re.findall(r"^(vllm:\w+)(\{.*\})? ", metrics, re.MULTILINE):
        labels.setdefault(name, set(_ADDED_BY_PROMETHEUS)).update(re.findall(r'(\w+)="', written))
    unknown = set(re.findall(r"vllm:\w+", (PROJECT / "docs/monitoring.md").read_text())) - set(labels)
    for query in (
        *of_the_dashboard(),
        *re.findall(r"expr: (.*)", (PROJECT / "monitoring/alerts.yml").read_text()),
    ):
        series = re.findall(r"vllm:\w+", query)
        groups = " ".join(re.findall(r"(?:by|on|without) \(([^)]*)\)", query))
        used = {*re.findall(r'(\w+)(?:=~|!=|=)"', query), *re.findall(r"\w+", groups)}
        unknown |= (set(series) - set(labels)) | used.difference(*(labels.get(each, ()) for each in series))
    return unknown


if __name__ == "__main__":
    rules = [{"record": f"panel_{number}", "expr": each} for number, each in enumerate(of_the_dashboard())]
    print(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
