import pytest

from slurm_plugin.model.settings import Paths, Settings
from tests.controller.fake import FakeCluster


@pytest.fixture
def fake():
    return FakeCluster()


@pytest.fixture
def settings(tmp_path):
    return Settings(paths=Paths(state=tmp_path / "state.db", publish=tmp_path / "public")).with_all_enabled()
