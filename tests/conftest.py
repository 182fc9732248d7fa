"""Decides which tests run on this release, and in what kind of process."""

import inspect
import os

import pytest

from environments import tested_releases
from tests.support import QUIET_AND_LOCAL, RELEASE
from tests.support.catalogue import PATCHES
from tests.support.zygotes import PREPARATIONS, Zygote
from vllm_overlay.versions import among

ZYGOTES = pytest.StashKey()
# Without --full, a test runs on the release that has the most faults and on the one that has changed most.
USUALLY_ON = "0.26, newest"


def pytest_addoption(parser):
    parser.addoption("--patch", choices=PATCHES, help="only this patch's tests, and its family's")
    parser.addoption("--full", action="store_true", help="run every test in full, on every release")


@pytest.fixture
def is_full_run(pytestconfig):
    return pytestconfig.getoption("full")


def pytest_configure(config):
    expected = os.environ.get("OVERLAY_TEST_RELEASE")
    if expected != RELEASE:
        raise pytest.UsageError(
            f"vLLM {RELEASE} is installed, not {expected}" if expected else "run: python3 build/run_tests.py"
        )
    for name in [name for name in os.environ if "VLLM_OVERLAY" in name]:
        del os.environ[name]
    os.environ.update(QUIET_AND_LOCAL)
    config.stash[ZYGOTES] = {}


def pytest_collection_modifyitems(config, items):
    unwanted = [item for item in items if not _runs_here(item, config.getoption("full"))]
    if name := config.getoption("patch"):
        unwanted += [item for item in items if item not in unwanted and not _concerns(item, PATCHES[name])]
    config.hook.pytest_deselected(items=unwanted)
    items[:] = [item for item in items if item not in unwanted]
    _keep_together([index for index, item in enumerate(items) if "smollm" in item.fixturenames], items)


def _keep_together(indices, items):
    """Tests that share servers run in a row. Any test between them would stop those servers."""
    together = [items.pop(index) for index in reversed(indices)][::-1]
    if together:
        items[indices[0] : indices[0]] = together


def _runs_here(item, is_full_run):
    if RELEASE in tested_releases():
        return RELEASE in _releases_of(item, is_full_run)
    # The sweep runs a few suites on the releases in between.
    marker = item.get_closest_marker("releases")
    return not marker or among(RELEASE, _with_the_newest(*marker.args))


def _releases_of(item, is_full_run):
    """The tested releases on which a test runs. A test that would run on none is a mistake."""
    applies_to = list(tested_releases())
    if marker := item.get_closest_marker("releases"):
        applies_to = _tested_among(*marker.args)
    if not applies_to:
        raise pytest.UsageError(f"{item.nodeid} names no release that is tested")
    if is_full_run:
        return applies_to
    if item.get_closest_marker("in_full_runs"):
        return []
    marker = item.get_closest_marker("mainly_on")
    preferred = _tested_among(marker.args[0] if marker else USUALLY_ON)
    return [each for each in preferred if each in applies_to] or applies_to[-1:]


def _tested_among(releases):
    return [each for each in tested_releases() if among(each, _with_the_newest(releases))]


def _with_the_newest(releases):
    return releases.replace("newest", list(tested_releases())[-1].rpartition(".")[0])


def _concerns(item, patch):
    in_its_family = item.path.parent.name == patch.family.replace("-", "_")
    return in_its_family or item.name.endswith(f"[{patch.name}]")


def _a_skip_is_a_failure(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"this was meant to run, and did not: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _a_skip_is_a_failure((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _a_skip_is_a_failure((yield))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    marker = next((each.name for each in pyfuncitem.iter_markers() if each.name in PREPARATIONS), None)
    if marker is None:
        return None
    zygotes = pyfuncitem.config.stash[ZYGOTES]
    if marker not in zygotes:
        zygotes[marker] = Zygote(marker, pyfuncitem.config._tmp_path_factory.mktemp(marker))
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    if failure := zygotes[marker].run(pyfuncitem.obj, arguments):
        pytest.fail(failure, pytrace=False)
    return True


def pytest_runtest_teardown(item, nextitem):
    """A zygote holds most of a gigabyte, so it goes as soon as no later test needs it."""
    zygotes, items = item.config.stash[ZYGOTES], item.session.items
    if zygotes and nextitem and nextitem.path != item.path:
        needed = {marker.name for later in items[items.index(nextitem) :] for marker in later.iter_markers()}
        for marker in zygotes.keys() - needed:
            zygotes.pop(marker).close()


def pytest_unconfigure(config):
    for zygote in config.stash.get(ZYGOTES, {}).values():
        zygote.close()
