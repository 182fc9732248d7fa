import pytest

from tests.live import models


@pytest.fixture(scope="session")
def miniature(servers, tmp_path_factory):
    servers.stop()
    folder = tmp_path_factory.mktemp("miniature")
    models.in_subprocess(models.write_miniature, folder)
    return folder
