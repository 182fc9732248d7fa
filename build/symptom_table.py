"""Rewrites the README's table of symptoms from the patches' declarations."""

import sys
from typing import TYPE_CHECKING

from environments import PROJECT

if TYPE_CHECKING:
    from vllm_overlay import Patch

README = PROJECT / "README.md"
_HEADING = "| In the log | Patch | With it | Releases |\n"
_SYMPTOMS_SHOWN = 2


def with_current_table(readme: str) -> str:
    from vllm_overlay.discovery import Catalogue

    catalogue = Catalogue()
    catalogue.load("builtin", "vllm_overlay_patches")
    if catalogue.unloadable:
        raise SystemExit(catalogue.unloadable[0].reason)
    before, rest = readme.split(_HEADING)
    rows = "".join(map(_row, catalogue.patches.values()))
    return before + _HEADING + "|---|---|---|---|\n" + rows + "\n" + rest.partition("\n\n")[2]


def _row(patch: "Patch") -> str:
    symptoms = [f"`{each}`" for each in patch.symptoms[:_SYMPTOMS_SHOWN]] or ["nothing"]
    if further := patch.symptoms[_SYMPTOMS_SHOWN:]:
        symptoms.append(f"and {len(further)} more")
    name = f"[{patch.name}](docs/patches/{patch.family}.md#{patch.name})" + " (opt-in)" * patch.opt_in
    cells = ("<br>".join(symptoms), name, patch.summary, patch.releases)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


if __name__ == "__main__":
    sys.path[:0] = [str(PROJECT / "overlay"), str(PROJECT / "patches")]
    README.write_text(with_current_table(README.read_text(encoding="utf-8")), encoding="utf-8")
