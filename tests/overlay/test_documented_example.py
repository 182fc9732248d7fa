"""The package in docs/writing-a-patch.md builds and verifies as written."""

import json
import re

import pytest

from tests.support import PROJECT
from tests.support.installs import Environment, run


@pytest.mark.releases("0.19.0")
def test_the_example_package_is_fixed(tmp_path):
    page = (PROJECT / "docs/writing-a-patch.md").read_text()
    for name, content in re.findall(r"^`([\w/.]+)`\n```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        file = tmp_path / "acme" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
    environment = Environment(tmp_path / "venv", with_vllm=True, with_overlay=True)
    environment.uv_install(tmp_path / "acme")
    report = json.loads(run(environment.python, "-m", "vllm_overlay", "verify", "--json", "acme").stdout)
    assert [(each["name"], each["result"]) for each in report["patches"]] == [("zero-divisor", "fixed")]
