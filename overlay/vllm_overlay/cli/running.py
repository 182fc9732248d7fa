"""Reads the overlay's series from a running server's /metrics. It needs no vLLM."""

import http.client
import json
import re
import urllib.parse
import urllib.request
from dataclasses import dataclass

from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.state import PatchStatus, State, overall

SECONDS_TO_ANSWER = 10
MOST_MEGABYTES = 64
_SAMPLE = re.compile(r"^vllm[:_]overlay_(\w+)(\{.*\})? (\S+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True)
class Server:
    url: str
    overlay: str | None
    """The overlay's version, or None if the server does not publish its patches."""
    vllm: str | None
    statuses: list[PatchStatus]
    processes: dict[str, dict[str, list[str]]]
    """For each patch, its states in each kind of process."""
    counts: dict[str, int]
    """The value of each series, keyed by its name and labels."""
    is_stuck: bool
    lacks_its_standby: bool
    answers: dict[str, bool]
    """Whether its configuration matches each entry of a `when`. Versions before 0.15.0 do not tell."""


def read(given: str) -> Server:
    try:
        url = url_of(given, "/metrics")
        with urllib.request.urlopen(url, timeout=SECONDS_TO_ANSWER) as reply:
            page = reply.read((MOST_MEGABYTES << 20) + 1)
        if len(page) > MOST_MEGABYTES << 20:
            raise ValueError(f"its metrics are over {MOST_MEGABYTES} MB")
        return _parsed(url, page.decode(errors="replace"))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Refusal(
            f"cannot read {given}: {str(error).strip('<>').removeprefix('urlopen error ')}"
        ) from error


def url_of(given: str, path: str) -> str:
    """`given` is the server's address, as a user would paste it."""
    parts = urllib.parse.urlsplit(given.strip() if "://" in given else f"http://{given.strip()}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it is not an http or https address")
    root = re.sub(r"(/v1(/chat)?/completions|/v1/models|/v1|/metrics|/health)?/*$", "", parts.path)
    return parts._replace(path=root + path, fragment="").geturl()


def _parsed(url: str, page: str) -> Server:
    if not re.search(r"^(# TYPE |vllm[:_])", page, re.MULTILINE):
        raise ValueError(f"{url} has no Prometheus metrics")
    versions: dict[str, str] = {}
    statuses, counts, answers, is_stuck, lacks_its_standby = [], {}, {}, False, False
    processes: dict[str, dict[str, list[str]]] = {}
    for name, written, value in _SAMPLE.findall(page):
        labels = {label: json.loads(text, strict=False) for label, text in _LABEL.findall(written)}
        if name.endswith("_total"):
            counts[f"vllm:overlay_{name}{written}"] = int(float(value))
        elif name == "configuration":
            answers[labels.get("has", "")] = bool(float(value))
        elif name == "standby_ready":
            lacks_its_standby = not float(value)
        elif not float(value):
            continue
        elif name == "info":
            versions = labels
        elif name == "engine_stuck":
            is_stuck = True
        elif name == "patch_info":
            patch, process, state, reason = (
                labels.get(each, "") for each in ("patch", "process", "state", "reason")
            )
            statuses.append(PatchStatus(patch, State(state), reason))
            processes.setdefault(patch, {}).setdefault(process, []).append(state)
    overlay, vllm = versions.get("overlay"), versions.get("vllm")
    return Server(
        url, overlay, vllm, overall(statuses), processes, counts, is_stuck, lacks_its_standby, answers
    )
