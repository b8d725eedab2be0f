import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.paths import Home
from perdure.protocol.settings import config


class Reader:
    """Reads settings from a config.toml, given as text or bytes, and from variables."""

    def __init__(self, home):
        self.home = home

    def explain(self, toml="", **environ):
        self.home.config.write_bytes(toml.encode() if isinstance(toml, str) else toml)
        return config.explain(self.home, environ)

    def __call__(self, toml="", **environ):
        return self.explain(toml, **environ)[0]

    def refusal(self, toml="", **environ):
        with pytest.raises(PerdureError) as caught:
            self(toml, **environ)
        assert caught.value.problem.type == "invalid_settings"
        assert caught.value.problem.hint
        return str(caught.value.problem)


@pytest.fixture
def read(tmp_path):
    return Reader(Home(tmp_path))
