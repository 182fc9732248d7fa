"""Writes docs/patches.md, and the header of each patch's page, from the patches' declarations."""

import itertools
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from environments import PROJECT

if TYPE_CHECKING:
    from vllm_overlay import Patch

PAGE = PROJECT / "docs/patches.md"
_INTRODUCTION = """# The patches

`python3 build/patch_table.py` writes this page from the declarations. Each name leads to the fault, its
fix and its limits. The releases are official ones; [what was measured](releases.md) has a page of its own.

`vllm-overlay explain server.log` looks a crash up by the last column. A fault that logs nothing gives wrong
output, or none.
"""
_HEADING = "| Patch | With it | Matters for | Releases | In the log |\n|---|---|---|---|---|\n"
_SYMPTOMS_SHOWN = 2
_HEADER_START = "<!-- python3 build/patch_table.py writes this header from declaration.py. -->\n"
_HEADER_END = "<!-- end of the header -->\n"


def patches() -> list["Patch"]:
    from vllm_overlay.discovery import Catalogue

    catalogue = Catalogue()
    catalogue.load("builtin", "vllm_overlay_patches")
    if catalogue.unloadable:
        raise SystemExit(catalogue.unloadable[0].reason)
    return list(catalogue.patches.values())


def render() -> str:
    page = _INTRODUCTION
    for family, members in itertools.groupby(patches(), lambda patch: patch.family):
        about = f"../patches/vllm_overlay_patches/{family.replace('-', '_')}/README.md"
        page += f"\n## [{family}]({about})\n\n{_HEADING}{''.join(map(_row, members))}"
    return page


def _row(patch: "Patch") -> str:
    symptoms = [f"`{each}`" for each in patch.symptoms[:_SYMPTOMS_SHOWN]] or ["nothing"]
    if further := patch.symptoms[_SYMPTOMS_SHOWN:]:
        symptoms.append(f"and {len(further)} more")
    name = [f"[{patch.name}](../{page_of(patch).relative_to(PROJECT)})"]
    name += ["opt-in"] * patch.opt_in + ["a feature"] * (patch.kind == "feature")
    name += [f"requires {each}" for each in patch.requires]
    cells = ("<br>".join(name), patch.summary, str(patch.when), patch.releases, "<br>".join(symptoms))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def page_of(patch: "Patch") -> Path:
    return PROJECT / "patches" / str(patch.reproduction).rpartition(".")[0].replace(".", "/") / "README.md"


def with_current_header(patch: "Patch") -> str:
    """Returns the patch's page. Everything after the header is written by hand."""
    body = page_of(patch).read_text(encoding="utf-8").rpartition(_HEADER_END)[2].lstrip("\n")
    modules = dict.fromkeys(f"`{hook.module}`" for hook in patch.hooks)
    no_link = "No report is recorded here." + f" vLLM {patch.fixed_in} has a fix." * bool(patch.fixed_in)
    rows = {
        "Target": "<br>".join(modules),
        "Upstream": ", ".join(map(_link, patch.upstream)) or no_link,
        "Affected releases": patch.releases,
        "Matters for": str(patch.when),
        "Switched on": f"with `VLLM_OVERLAY_ENABLE={patch.name}`" if patch.opt_in else "by default",
        "Can be removed": _removal(patch),
    }
    table = "| | |\n|---|---|\n" + "".join(f"| {name} | {value} |\n" for name, value in rows.items())
    header = f"{_HEADER_START}**What it ensures:** {patch.summary}.\n\n{table}\n{_HEADER_END}"
    return f"# {patch.name}\n\n{header}\n{body}"


def _link(url: str) -> str:
    numbered = re.fullmatch(r"https://github\.com/[^/]+/([^/]+)/(?:issues|pull)/(\d+)", url)
    return f"[{f'{numbered[1]}#{numbered[2]}' if numbered else url.rpartition('/')[2]}]({url})"


def _removal(patch: "Patch") -> str:
    if patch.fixed_in:
        return f"when no vLLM older than {patch.fixed_in} is supported"
    return (
        "when vLLM has such a feature" if patch.kind == "feature" else "not yet, since no release has a fix"
    )


if __name__ == "__main__":
    sys.path[:0] = [str(PROJECT / "overlay"), str(PROJECT / "patches")]
    PAGE.write_text(render(), encoding="utf-8")
    for each in patches():
        page_of(each).write_text(with_current_header(each), encoding="utf-8")
