import pytest

from perdure.protocol.paths import Home


@pytest.fixture
def home(tmp_path):
    (home := Home(tmp_path / "old")).create()
    return home


@pytest.fixture
def target(tmp_path):
    """A home that does not exist yet."""
    return Home(tmp_path / "new")
