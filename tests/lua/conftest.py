import pytest

from tests.lua.harness import Plugin


@pytest.fixture
def plugin(tmp_path):
    plugin = Plugin(tmp_path)
    yield plugin
    assert plugin.errors == []
