"""Writes docs/patches.md from the patches' declarations."""

import itertools
import sys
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


def render() -> str:
    from vllm_overlay.discovery import Catalogue

    catalogue = Catalogue()
    catalogue.load("builtin", "vllm_overlay_patches")
    if catalogue.unloadable:
        raise SystemExit(catalogue.unloadable[0].reason)
    page = _INTRODUCTION
    for family, members in itertools.groupby(catalogue.patches.values(), lambda patch: patch.family):
        about = f"../patches/vllm_overlay_patches/{family.replace('-', '_')}/README.md"
        page += f"\n## [{family}]({about})\n\n{_HEADING}{''.join(map(_row, members))}"
    return page


def _row(patch: "Patch") -> str:
    symptoms = [f"`{each}`" for each in patch.symptoms[:_SYMPTOMS_SHOWN]] or ["nothing"]
    if further := patch.symptoms[_SYMPTOMS_SHOWN:]:
        symptoms.append(f"and {len(further)} more")
    folder = str(patch.reproduction).rpartition(".")[0].replace(".", "/")
    name = [f"[{patch.name}](../patches/{folder}/README.md)"]
    name += ["opt-in"] * patch.opt_in + ["a feature"] * (patch.kind == "feature")
    name += [f"requires {each}" for each in patch.requires]
    cells = ("<br>".join(name), patch.summary, str(patch.when), patch.releases, "<br>".join(symptoms))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


if __name__ == "__main__":
    sys.path[:0] = [str(PROJECT / "overlay"), str(PROJECT / "patches")]
    PAGE.write_text(render(), encoding="utf-8")
