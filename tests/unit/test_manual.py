import re

import pytest

import patch_table
from tests.support import PROJECT

PAGES = [
    PROJECT / "README.md",
    PROJECT / "SECURITY.md",
    *sorted(PROJECT.glob("docs/*.md")),
    *sorted(PROJECT.glob("patches/**/*.md")),
]


def test_the_table_of_patches_is_current():
    assert patch_table.PAGE.read_text() == patch_table.render(), "run: python3 build/patch_table.py"


def test_the_header_of_each_patchs_page_is_current():
    for patch in patch_table.patches():
        current = patch_table.with_current_header(patch)
        assert patch_table.page_of(patch).read_text() == current, "run: python3 build/patch_table.py"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
