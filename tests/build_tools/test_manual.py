import re

import pytest

from symptom_table import README, with_current_table
from tests.support import PROJECT

pytestmark = pytest.mark.releases("0.20.1")


def test_the_symptom_table_is_current():
    readme = README.read_text()
    assert readme == with_current_table(readme), "run: python3 build/symptom_table.py"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [README, *sorted(PROJECT.glob("docs/**/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
