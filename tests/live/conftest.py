"""One stock and one patched server for each configuration, shared by the tests that use it."""

from pathlib import Path
from typing import NamedTuple

import pytest

from tests.live import configurations, models
from tests.live.server import Server

SERVERS = pytest.StashKey()


class Pair(NamedTuple):
    stock: Server
    overlay: Server


class Servers:
    """Keeps one configuration running at a time, to bound memory."""

    def __init__(self, scratch):
        self._scratch = scratch
        self._model = None
        self._running = {}
        self._unstartable = set()

    def pair(self, model, options):
        if model in self._unstartable:
            pytest.fail("this configuration has already failed to start")
        if model != self._model:
            self.stop()
            self._model = model
        for overlay in (False, True):
            if overlay in self._running and not self._running[overlay].healthy():
                self._running.pop(overlay).stop()
            if overlay not in self._running:
                self._running[overlay] = Server(model, options, overlay, self._scratch)
                self._unstartable.add(model)
                self._running[overlay].wait_until_healthy()
                self._unstartable.remove(model)
        return Pair(self._running[False], self._running[True])

    def stop(self):
        while self._running:
            self._running.popitem()[1].stop()


@pytest.fixture(scope="session")
def servers(tmp_path_factory, pytestconfig):
    servers = pytestconfig.stash[SERVERS] = Servers(tmp_path_factory.mktemp("servers"))
    yield servers
    servers.stop()


def pytest_runtest_teardown(item, nextitem):
    """The tests that follow the live ones need the memory."""
    if SERVERS in item.config.stash and not (nextitem and Path(__file__).parent in nextitem.path.parents):
        item.config.stash[SERVERS].stop()


@pytest.fixture(scope="session")
def smollm_folder():
    return models.smollm_folder()


@pytest.fixture(scope="session")
def hybrid_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrid")
    models.in_subprocess(models.write_hybrid, folder)
    return folder


@pytest.fixture
def smollm(servers, smollm_folder):
    return servers.pair(smollm_folder, configurations.SMOLLM)


@pytest.fixture
def hybrid(servers, hybrid_folder):
    return servers.pair(hybrid_folder, configurations.HYBRID)
