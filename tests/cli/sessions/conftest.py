import pytest

from perdure.protocol.paths import Home


@pytest.fixture
def home(tmp_path):
    """A home that no stack runs in."""
    return Home(tmp_path / "home")
